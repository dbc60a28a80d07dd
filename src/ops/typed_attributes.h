// The attributes, with their defaults, of the operators that passes, backends or gradients look into. A definition
// names its struct, and all read it through `Attributes::as`. Lists are empty if they are absent.
#pragma once

#include <algorithm>
#include <limits>

#include "graph/attributes.h"

namespace ferrule {

template <int64_t kDefault>
struct AxisAttributes {
  void read(AttributeReader& read) { read("axis", axis); }

  int64_t axis = kDefault;
};

using FlattenAttributes = AxisAttributes<1>;
/// Of Gather and GatherElements.
using GatherAttributes = AxisAttributes<0>;
/// Of Softmax, LogSoftmax and Hardmax, and the part that every kRowWise operator has.
using SoftmaxAttributes = AxisAttributes<-1>;
using LogCumSumExpAttributes = AxisAttributes<0>;
/// The part of TopK's that others read.
using TopKAttributes = AxisAttributes<-1>;

// Activations.

/// Of Celu, Elu, Swish and ThresholdedRelu.
struct AlphaAttributes {
  void read(AttributeReader& read) { read("alpha", alpha); }

  float alpha = 1;
};

struct GeluAttributes {
  enum class Approximation : uint8_t { kNone, kTanh };

  void read(AttributeReader& read) { read("approximate", approximate, {"none", "tanh"}); }
  bool uses_tanh() const { return approximate == Approximation::kTanh; }

  Approximation approximate = Approximation::kNone;
};

struct HardSigmoidAttributes {
  void read(AttributeReader& read) {
    read("alpha", alpha);
    read("beta", beta);
  }

  float alpha = 0.2F;
  float beta = 0.5F;
};

struct LeakyReluAttributes {
  void read(AttributeReader& read) { read("alpha", alpha); }

  float alpha = 0.01F;
};

struct SeluAttributes {
  void read(AttributeReader& read) {
    read("alpha", alpha);
    read("gamma", gamma);
  }

  float alpha = 1.67326319F;
  float gamma = 1.05070102F;
};

// GEMMs and windows.

/// The defaults are those of a MatMul.
struct GemmAttributes {
  void read(AttributeReader& read) {
    read("alpha", alpha);
    read("beta", beta);
    read("transA", transposes_a);
    read("transB", transposes_b);
  }

  float alpha = 1;
  float beta = 1;
  bool transposes_a = false;
  bool transposes_b = false;
};

struct GroupedMatMulAttributes {
  void read(AttributeReader& read) { read("transB", transposes_b); }

  bool transposes_b = false;
};

struct WindowAttributes {
  enum class AutoPad : uint8_t { kNotSet, kSameUpper, kSameLower, kValid };

  void read(AttributeReader& read) {
    read("auto_pad", auto_pad, {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
    read("kernel_shape", kernel_shape);
    read("pads", pads);
    read("strides", strides);
    read("dilations", dilations);
  }
  bool pads_to_same() const { return auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower; }
  bool has_pads() const { return std::ranges::count(pads, 0) < std::ssize(pads); }
  bool is_strided() const { return std::ranges::count(strides, 1) < std::ssize(strides); }

  AutoPad auto_pad = AutoPad::kNotSet;
  std::span<const int64_t> kernel_shape;
  std::span<const int64_t> pads;
  std::span<const int64_t> strides;
  std::span<const int64_t> dilations;
};

struct ConvAttributes : WindowAttributes {
  void read(AttributeReader& read) {
    WindowAttributes::read(read);
    read.count("group", groups);
  }

  int64_t groups = 1;
};

struct DeformConvAttributes : ConvAttributes {
  void read(AttributeReader& read) {
    ConvAttributes::read(read);
    read.count("offset_group", offset_groups);
  }

  int64_t offset_groups = 1;
};

struct ConvTransposeAttributes : ConvAttributes {
  void read(AttributeReader& read) {
    ConvAttributes::read(read);
    read("output_padding", output_padding);
    read("output_shape", output_shape);
  }

  std::span<const int64_t> output_padding;
  std::span<const int64_t> output_shape;
};

struct PoolAttributes : WindowAttributes {
  void read(AttributeReader& read) {
    WindowAttributes::read(read);
    read("ceil_mode", ceil_mode);
  }

  bool ceil_mode = false;
};

struct AveragePoolAttributes : PoolAttributes {
  void read(AttributeReader& read) {
    PoolAttributes::read(read);
    read("count_include_pad", counts_padding);
  }

  bool counts_padding = false;
};

struct GlobalLpPoolAttributes {
  void read(AttributeReader& read) { read.count("p", power); }

  int64_t power = 2;
};

struct LpPoolAttributes : PoolAttributes, GlobalLpPoolAttributes {
  void read(AttributeReader& read) {
    PoolAttributes::read(read);
    GlobalLpPoolAttributes::read(read);
  }
};

struct MaxPoolAttributes : PoolAttributes {
  void read(AttributeReader& read) {
    PoolAttributes::read(read);
    read("storage_order", indices_are_column_major);
  }

  bool indices_are_column_major = false;
};

// Normalizations and reductions.

/// Of InstanceNormalization, and the part that the others share.
struct NormalizationAttributes {
  void read(AttributeReader& read) { read("epsilon", epsilon); }

  float epsilon = 1e-5F;
};

struct BatchNormalizationAttributes : NormalizationAttributes {
  void read(AttributeReader& read) {
    NormalizationAttributes::read(read);
    read("momentum", momentum);
    read("training_mode", is_training);
  }

  float momentum = 0.9F;
  bool is_training = false;
};

struct GroupNormalizationAttributes : NormalizationAttributes {
  void read(AttributeReader& read) {
    NormalizationAttributes::read(read);
    read.count("num_groups", groups);
    read.ignore("stash_type");
  }

  int64_t groups = 0;
};

/// Of RMSNormalization too.
struct LayerNormalizationAttributes : NormalizationAttributes {
  void read(AttributeReader& read) {
    NormalizationAttributes::read(read);
    read("axis", axis);
    read("stash_type", stash_type);
  }

  int64_t axis = -1;
  DataType stash_type = DataType::kFloat32;
};

struct LpNormalizationAttributes {
  void read(AttributeReader& read) {
    read("axis", axis);
    read("p", power);
  }

  int64_t axis = -1;
  int64_t power = 2;
};

struct LrnAttributes {
  void read(AttributeReader& read) {
    read("alpha", alpha);
    read("beta", beta);
    read("bias", bias);
    read.count("size", size);
  }

  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  int64_t size = 0;
};

struct NormalizerAttributes {
  enum class Norm : uint8_t { kMax, kL1, kL2 };

  void read(AttributeReader& read) { read("norm", norm, {"MAX", "L1", "L2"}); }

  Norm norm = Norm::kMax;
};

struct ReduceAttributes {
  void read(AttributeReader& read) {
    read("keepdims", keeps_axes);
    read("noop_with_empty_axes", no_axes_means_none);
  }

  bool keeps_axes = true;
  bool no_axes_means_none = false;
};

/// Of CumSum and CumProd.
struct CumulativeAttributes {
  void read(AttributeReader& read) {
    read("exclusive", is_exclusive);
    read("reverse", is_reversed);
  }

  bool is_exclusive = false;
  bool is_reversed = false;
};

/// Of ArgMax and ArgMin.
struct ArgExtremeAttributes {
  void read(AttributeReader& read) {
    read("axis", axis);
    read("keepdims", keeps_axes);
    read("select_last_index", prefers_last);
  }

  int64_t axis = 0;
  bool keeps_axes = true;
  bool prefers_last = false;
};

struct LossAttributes {
  enum class Reduction : uint8_t { kMean, kSum, kNone };

  void read(AttributeReader& read) {
    read("ignore_index", ignore_index);
    read("reduction", reduction, {"mean", "sum", "none"});
  }

  std::optional<int64_t> ignore_index;
  Reduction reduction = Reduction::kMean;
};

// Moving elements.

struct ConcatAttributes {
  void read(AttributeReader& read) { read.required("axis", axis); }

  int64_t axis = 0;
};

struct ConcatFromSequenceAttributes : ConcatAttributes {
  void read(AttributeReader& read) {
    ConcatAttributes::read(read);
    read("new_axis", adds_axis);
  }

  bool adds_axis = false;
};

struct DepthToSpaceAttributes {
  enum class Mode : uint8_t { kDepthColumnRow, kColumnRowDepth };

  void read(AttributeReader& read) {
    read.count("blocksize", block_size);
    read("mode", mode, {"DCR", "CRD"});
  }

  int64_t block_size = 0;
  Mode mode = Mode::kDepthColumnRow;
};

struct GatherNdAttributes {
  void read(AttributeReader& read) { read("batch_dims", batch_axes); }

  int64_t batch_axes = 0;
};

struct PadAttributes {
  enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };

  void read(AttributeReader& read) { read("mode", mode, {"constant", "reflect", "edge", "wrap"}); }

  Mode mode = Mode::kConstant;
};

struct ReshapeAttributes {
  void read(AttributeReader& read) { read("allowzero", allows_zero); }

  bool allows_zero = false;
};

/// Of ScatterND, and the part that ScatterElements shares.
struct ScatterAttributes {
  enum class Reduction : uint8_t { kNone, kAdd, kMul, kMax, kMin, kMean };

  void read(AttributeReader& read) { read("reduction", reduction, {"none", "add", "mul", "max", "min", "mean"}); }

  Reduction reduction = Reduction::kNone;
};

struct ScatterElementsAttributes : ScatterAttributes {
  void read(AttributeReader& read) {
    ScatterAttributes::read(read);
    read("axis", axis);
  }

  int64_t axis = 0;
};

struct ShapeAttributes {
  void read(AttributeReader& read) {
    read("start", start);
    read("end", end);
  }

  int64_t start = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

struct SplitAttributes {
  void read(AttributeReader& read) {
    read("axis", axis);
    read("num_outputs", num_outputs);
  }

  int64_t axis = 0;
  std::optional<int64_t> num_outputs;
};

struct SplitToSequenceAttributes {
  void read(AttributeReader& read) {
    read("axis", axis);
    read("keepdims", keeps_axis);
  }

  int64_t axis = 0;
  bool keeps_axis = true;
};

struct TensorScatterAttributes {
  enum class Mode : uint8_t { kLinear, kCircular };

  void read(AttributeReader& read) {
    read("axis", axis);
    read("mode", mode, {"linear", "circular"});
  }

  int64_t axis = -2;
  Mode mode = Mode::kLinear;
};

struct TransposeAttributes {
  void read(AttributeReader& read) { read("perm", order); }

  std::span<const int64_t> order;  ///< Without it, the axes are reversed.
};

/// The part that Compress and Unique share. Without an axis, the input is flattened.
struct SelectionAttributes {
  void read(AttributeReader& read) { read("axis", axis); }

  std::optional<int64_t> axis;
};

// Others.

struct DequantizeAttributes {
  void read(AttributeReader& read) {
    read("axis", axis);
    read("block_size", block_size);
    read("output_dtype", output_type);
  }

  int64_t axis = 1;
  int64_t block_size = 0;
  DataType output_type = DataType::kUndefined;  ///< By default the other inputs imply it.
};

struct QuantizeAttributes : DequantizeAttributes {
  void read(AttributeReader& read) {
    DequantizeAttributes::read(read);
    read("precision", precision);
    read("saturate", saturates);
  }

  DataType precision = DataType::kUndefined;  ///< By default that of the scale.
  bool saturates = true;
};

struct RotaryEmbeddingAttributes {
  void read(AttributeReader& read) {
    read("interleaved", is_interleaved);
    read("num_heads", heads);
    read("rotary_embedding_dim", rotated_size);
  }

  bool is_interleaved = false;
  int64_t heads = 0;
  int64_t rotated_size = 0;  ///< 0 stands for the whole head.
};

}  // namespace ferrule
