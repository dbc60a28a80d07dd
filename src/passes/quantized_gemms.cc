// Brings the forms that quantizers write to one: an integer GEMM, its bias, a Cast and a Mul.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/strided.h"
#include "ops/integer_sums.h"
#include "ops/resize.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool is_bytes(const Edge* edge) { return edge->info.type == DataType::kUInt8 || edge->info.type == DataType::kInt8; }

bool has_size(const Edge* edge, int64_t count) {
  return edge == nullptr || (edge->info.shape && edge->info.shape->size() <= 1 && product(*edge->info.shape) == count);
}

struct Quants {
  Edge* data;
  Edge* scale;
  Edge* zero;  // May be null.
};

class IntegerGemm {
 public:
  /// A matrix of weights has its outputs on axis 1. Each sum has `depth` terms.
  IntegerGemm(const GraphBuilder& build, const Node& node, bool is_conv, Quants x, Quants weights, int64_t depth)
      : build_(build), node_(node), is_conv_(is_conv), x_(x), weights_(weights), depth_(depth) {}

  static bool suits(bool is_conv, Quants x, Quants weights, int output_axis) {
    const ConstantPtr& constant = weights.data->constant();
    if (!constant || (is_conv ? constant->shape().size() < 3 : constant->shape().size() != 2)) return false;
    const auto is_per_channel = [&](const Edge* edge) {
      return (!edge || edge->constant()) && (has_size(edge, 1) || has_size(edge, constant->shape()[output_axis]));
    };
    return is_bytes(x.data) && is_bytes(weights.data) && is_float32(x.scale) && is_float32(weights.scale) &&
           has_size(x.scale, 1) && has_size(x.zero, 1) && is_per_channel(weights.scale) && is_per_channel(weights.zero);
  }

  Edge* per_channel(Edge* vector) const {
    Shape shape(is_conv_ ? weights_.data->info.rank().value_or(2) - 1 : 1, 1);
    shape[0] = -1;
    return build_.op("Reshape", {vector, build_.ints(has_size(vector, 1) ? Shape() : shape)});
  }

  Edge* both_scales() const { return build_.op("Mul", {per_channel(x_.scale), per_channel(weights_.scale)}); }

  Edge* scaled_sums(Edge* bias, Edge* factors) const {
    Edge* sums = build_.op(is_conv_ ? "ConvInteger" : "MatMulInteger", {x_.data, weights_.data, x_.zero, weights_.zero},
                           is_conv_ ? node_.attributes : Attributes());
    const auto scaled = [&](Edge* integers) {
      return build_.op("Mul", {build_.cast(integers, DataType::kFloat32), factors});
    };
    if (!bias) return scaled(sums);
    if (can_add_to_integer_sums(*bias, depth_)) return scaled(build_.op("Add", {sums, per_channel(bias)}));
    return build_.op("Add", {scaled(sums), scaled(per_channel(bias))});
  }

 private:
  const GraphBuilder& build_;
  const Node& node_;
  bool is_conv_;
  Quants x_;
  Quants weights_;
  int64_t depth_;
};

Quants quants_of(const Node& node, size_t first = 0) {
  return {node.input(first), node.input(first + 1), node.input(first + 2)};
}

int64_t depth_of(const Quants& weights, int output_axis) {
  const Shape& shape = weights.data->constant()->shape();
  return element_count(shape) / std::max<int64_t>(shape[output_axis], 1);
}

// A GEMM of dequantized operands is one of floats, which never wraps. Only a very deep one needs its weights read.
bool may_wrap(const Quants& weights, int output_axis) {
  const int64_t depth = depth_of(weights, output_axis);
  if (largest_integer_sum(depth) <= INT32_MAX) return false;
  const Tensor quants = weights.data->constant()->load();
  const Shape zeros = weights.zero ? to_ints(weights.zero->constant()->load()) : Shape{0};
  std::vector<int64_t> magnitudes(quants.dim(output_axis));
  dispatch(Types<int8_t, uint8_t>{}, quants.type(), [&]<class T> {
    int64_t index = 0;
    for (const T quant : quants.values<T>()) {
      const size_t channel = output_axis == 0 ? index / depth : index % magnitudes.size();
      magnitudes[channel] += std::abs(quant - zeros[channel % zeros.size()]);
      ++index;
    }
  });
  return std::ranges::max(magnitudes) * UINT8_MAX > INT32_MAX;
}

// The integers of a bias, if they are on the scale of the sums. Quantizers work that out in double precision.
Edge* integer_bias(const Edge* bias, const Quants& x, const Quants& weights, int64_t channels) {
  const Node* const source = made_by(bias, "DequantizeLinear");
  if (!source) return nullptr;
  const auto [data, scale, zero] = quants_of(*source);
  if (!data->constant() || data->info.type != DataType::kInt32 || !has_size(data, channels)) return nullptr;
  if (!is_float32(scale) || !scale->constant() || !x.scale->value() || (zero && !zero->constant())) return nullptr;
  if (zero && !std::ranges::all_of(to_ints(zero->constant()->load()), [](int64_t value) { return value == 0; }))
    return nullptr;
  const Tensor own = scale->constant()->load();
  const Tensor of_weights = weights.scale->constant()->load();
  for (int64_t i = 0; i < channels; ++i) {
    const double expected = to_double(*x.scale->value()) * of_weights.values<float>()[i % of_weights.size()];
    if (!(std::abs(own.values<float>()[i % own.size()] - expected) <= 2e-7 * std::abs(expected))) return nullptr;
  }
  return data;
}

Outcome to_integer_gemm(const GraphBuilder& build, const Match& match) {
  const Node& node = match.root;
  const bool is_conv = node.is("Conv");
  const Node* const x_source = &match.producer("x");
  const Node* const weights_source = &match.producer("weights");
  const auto gemm = node.attributes.as<GemmAttributes>();
  if (!is_float32(node.output())) return "its result is not float32";
  if (gemm.transposes_a || gemm.alpha != 1 || gemm.beta != 1) return "it transposes its input, or has a factor";
  const Quants x = quants_of(*x_source);
  Quants weights = quants_of(*weights_source);
  const int output_axis = is_conv || gemm.transposes_b ? 0 : 1;
  if (!IntegerGemm::suits(is_conv, x, weights, output_axis))
    return "it needs bytes with one scale, and constant bytes with one scale or one for each output";
  const Shape shape = weights.data->constant()->shape();
  if (!has_size(weights.scale, 1) &&
      normalize_axis(weights_source->attributes.as<DequantizeAttributes>().axis, shape.size()) != output_axis)
    return "the scales of its weights do not lie along the outputs";
  if (may_wrap(weights, output_axis)) return "its sums could pass 32 bits";
  const int64_t depth = depth_of(weights, output_axis);
  if (gemm.transposes_b) weights.data = build.op("Transpose", {weights.data});

  const IntegerGemm integer_gemm(build, node, is_conv, x, weights, depth);
  Edge* const bias = integer_bias(node.input(2), x, weights, shape[output_axis]);
  Edge* const result = integer_gemm.scaled_sums(bias, integer_gemm.both_scales());
  if (bias || !node.input(2)) return result;
  return build.op("Add", {result, is_conv ? integer_gemm.per_channel(node.input(2)) : node.input(2)});
}

}  // namespace

void add_quantized_gemm_rules(Rules& rules) {
  using namespace pattern;
  const std::vector<Pattern> operands{op("DequantizeLinear").as("x"), op("DequantizeLinear").as("weights")};
  rules.push_back({"an integer GEMM", either({op("Conv", operands), op("MatMul", operands), op("Gemm", operands)}),
                   to_integer_gemm});
}

Edge* decompose_qlinear_gemm(const GraphBuilder& build, const Node& node) {
  const bool is_conv = node.is("QLinearConv");
  if (!is_conv && !node.is("QLinearMatMul")) return nullptr;
  const Quants x = quants_of(node, 0);
  const Quants weights = quants_of(node, 3);
  if (!IntegerGemm::suits(is_conv, x, weights, is_conv ? 0 : 1) || !is_bytes(node.output()) ||
      !is_float32(node.input(6)))
    return nullptr;
  const IntegerGemm integer_gemm(build, node, is_conv, x, weights, depth_of(weights, is_conv ? 0 : 1));
  Edge* const factors =
      build.op("Div", {integer_gemm.both_scales(), build.op("Reshape", {node.input(6), build.ints({})})});
  return build.op("QuantizeLinear", {integer_gemm.scaled_sums(node.input(8), factors),
                                     build.scalar(DataType::kFloat32, 1), node.input(7)});
}

// Every byte is a float, and a window that holds only padding saturates to the type's lowest value.
Edge* resample_bytes_as_floats(const GraphBuilder& build, const Node& node) {
  const bool interpolates = node.is("Resize") && ResizeSettings(node.attributes).mode != ResizeSettings::Mode::kNearest;
  if ((!node.is("MaxPool") && !interpolates) || !is_bytes(node.input(0))) return nullptr;
  Edge* const one = build.scalar(DataType::kFloat32, 1);
  std::vector<Edge*> inputs = node.inputs();
  inputs[0] = build.op("DequantizeLinear", {inputs[0], one});
  Edge* const sampled = build.op(node.op_type, inputs, node.attributes);
  return build.op("QuantizeLinear", {sampled, one, build.scalar(node.input(0)->info.type, 0)});
}

}  // namespace ferrule
