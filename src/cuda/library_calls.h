// Calls of cuBLASLt and cuDNN as plain data, in those libraries' own terms. The plug-in passes the fields on as they
// are, and the tests evaluate them on the host.
//
// A call's `form` is all that the library plans it by. It has no padding, so its bytes name it. `algorithm` is the rank
// of a candidate, among those that the library's heuristic offers and that suit the form.
#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "ferrule/data_type.h"

namespace ferrule::cuda {

/// What float32 operands may be rounded to.
enum class TensorCores : uint8_t { kNone, kTf32, kBFloat16 };

/// Sums are always float32. The result has that type, or the operands'.
struct Arithmetic {
  DataType operands = DataType::kFloat32;
  DataType result = DataType::kFloat32;
  TensorCores tensor_cores = TensorCores::kNone;

  friend auto operator<=>(const Arithmetic&, const Arithmetic&) = default;
};

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kGeluTanh,  ///< Not in cuDNN.
};

/// activation(sums + residual + bias). Both addends have the type of the result.
struct FusedEpilogue {
  bool has_residual = false;
  bool has_bias = false;
  Activation activation = Activation::kNone;

  friend auto operator<=>(const FusedEpilogue&, const FusedEpilogue&) = default;
};

struct EpilogueOperands {
  void* residual = nullptr;  ///< It lies as the result does.
  void* bias = nullptr;      ///< A value for each channel, which is the axis that moves fastest.
};

/// cublasLtMatmul: d = epilogue(op(a) op(b)), of column-major matrices.
struct GemmCall {
  /// Its kernels may spread a batch over an axis of their grid.
  static constexpr int64_t kMostBatch = 65535;

  struct Layout {
    int64_t rows = 0;  ///< As it is stored, before op.
    int64_t cols = 0;
    int64_t leading = 0;
    int64_t batch_stride = 0;

    friend auto operator<=>(const Layout&, const Layout&) = default;
  };

  struct Form {
    Layout a;
    Layout b;
    Layout d;
    int64_t batch = 1;
    bool transposes_a = false;
    bool transposes_b = false;
    Arithmetic arithmetic{};
    FusedEpilogue epilogue{};

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  int algorithm = 0;
  void* a = nullptr;
  void* b = nullptr;
  void* d = nullptr;
  EpilogueOperands addends;
};

/// Sizes in the order N, C, H, W of a tensor that lies densely as NHWC. For filters they are K, C, R, S.
using ImageSizes = std::array<int64_t, 4>;
using Pair = std::array<int64_t, 2>;

constexpr int64_t elements_of(const ImageSizes& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

/// A graph of cuDNN's: a cross-correlation of x with w into y, with the same padding on both sides. All three have one
/// type.
struct Convolution {
  enum class Pass : uint8_t {
    kForward,         ///< Writes y. Only this has an epilogue.
    kBackwardData,    ///< Writes x.
    kBackwardFilter,  ///< Writes w.
  };

  struct Form {
    ImageSizes x{};
    ImageSizes w{};
    ImageSizes y{};
    Pair padding{};
    Pair strides{};
    Pair dilations{};
    Pass pass = Pass::kForward;
    bool is_direct = false;  ///< Rules out Winograd's algorithm and the FFT.
    Arithmetic arithmetic{};
    FusedEpilogue epilogue{};

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  int algorithm = 0;
  void* x = nullptr;
  void* w = nullptr;
  void* y = nullptr;
  EpilogueOperands addends;
};

/// cuDNN's flash attention, on 16-bit floats: o = softmax(scale q kᵀ + bias) v. What it makes of a query whose keys are
/// all masked is not documented.
struct AttentionCall {
  /// Of [batch, heads, positions, features]. The last axis is dense.
  struct Layout {
    std::array<int64_t, 4> sizes{};
    std::array<int64_t, 4> strides{};

    friend auto operator<=>(const Layout&, const Layout&) = default;
  };

  /// Which corner of the scores the diagonal of a causal mask passes through.
  enum class Causality : uint8_t { kNone, kTopLeft, kBottomRight };

  struct Form {
    Layout q;
    Layout k;
    Layout v;
    Layout o;
    Layout bias;         ///< Of floats that broadcast to the scores.
    int32_t window = 0;  ///< The most keys that a causal query sees, or 0.
    DataType type = DataType::kFloat16;
    Causality causality = Causality::kNone;
    bool has_bias = false;
    uint8_t unused = 0;

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  int algorithm = 0;
  float scale = 1;
  void* q = nullptr;
  void* k = nullptr;
  void* v = nullptr;
  void* bias = nullptr;
  void* o = nullptr;
};

}  // namespace ferrule::cuda
