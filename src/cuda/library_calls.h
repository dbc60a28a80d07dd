// Calls of cuBLASLt and cuDNN as plain data, in those libraries' own terms. The plug-in passes the fields on as they
// are, and the tests evaluate them on the host.
#pragma once

#include <array>
#include <compare>
#include <cstdint>

namespace ferrule::cuda {

/// Sums are float32 in all three.
enum class Arithmetic : uint8_t { kFloat32, kTf32, kFloat16 };

/// cublasLtMatmul: d = op(a) op(b) + c + bias, perhaps with a ReLU. Matrices are column-major, and all but a and b are
/// float32.
struct GemmCall {
  /// Its kernels may spread a batch over an axis of their grid.
  static constexpr int64_t kMostBatch = 65535;

  struct Layout {
    int64_t rows = 0;  ///< As it is stored, before op.
    int64_t cols = 0;
    int64_t leading = 0;
    int64_t batch_stride = 0;
    bool is_transposed = false;

    friend auto operator<=>(const Layout&, const Layout&) = default;
  };

  struct Form {
    Layout a;
    Layout b;
    Layout d;  ///< Also that of c.
    int32_t batch = 1;
    Arithmetic arithmetic = Arithmetic::kFloat32;
    bool has_bias = false;
    bool has_relu = false;

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  void* a = nullptr;
  void* b = nullptr;
  void* c = nullptr;     ///< Or omitted.
  void* bias = nullptr;  ///< A value for each row of d.
  void* d = nullptr;
};

/// Sizes in the order N, C, H, W of a tensor that lies densely as NHWC. For filters they are K, C, R, S.
using ImageSizes = std::array<int32_t, 4>;
using Pair = std::array<int32_t, 2>;

/// A cross-correlation of x with w into y, with the same padding on both sides. With kFloat16, all three are float16.
struct Convolution {
  enum class Pass : uint8_t {
    kForward,         ///< Writes y.
    kBackwardData,    ///< Writes x.
    kBackwardFilter,  ///< Writes w.
  };

  struct Form {
    Pass pass = Pass::kForward;
    Arithmetic arithmetic = Arithmetic::kFloat32;
    ImageSizes x{};
    ImageSizes w{};
    ImageSizes y{};
    Pair padding{};
    Pair strides{};
    Pair dilations{};
    int32_t groups = 1;
    bool is_direct = false;  ///< Rules out Winograd's algorithm and the FFT, in a forward pass.

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  void* x = nullptr;
  void* w = nullptr;
  void* y = nullptr;
};

/// cudnnPoolingForward on floats or, if there is a `dy`, cudnnPoolingBackward.
struct Pooling {
  enum class Mode : uint8_t { kMax, kAverageWithPadding };

  struct Form {
    Mode mode = Mode::kMax;
    ImageSizes x{};
    ImageSizes y{};
    Pair window{};
    Pair padding{};
    Pair strides{};

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  void* x = nullptr;
  void* y = nullptr;
  void* dy = nullptr;
  void* dx = nullptr;
};

}  // namespace ferrule::cuda
