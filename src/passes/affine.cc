// Moves constant factors and offsets into the weights of the node before them.
#include <algorithm>
#include <cmath>

#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool is_constant(const Edge* edge) { return edge && edge->constant(); }

// Whether a constant has one finite value for each position along an axis of a result of this rank, or one for all.
bool varies_only_along(const Edge& constant, int rank, int axis, const Dim& size) {
  const Tensor* const value = constant.value();
  if (value == nullptr || value->rank() > rank) return false;
  for (int i = 0; i < value->rank(); ++i) {
    if (value->dim(i) != 1 && !(rank - value->rank() + i == axis && size == value->dim(i))) return false;
  }
  return std::ranges::all_of(value->values<float>(), [](float x) { return std::isfinite(x); });
}

// Conv and LayerNormalization alike have weights as input 1 and a bias as input 2, with a row for each channel.
Outcome absorb_affine(const GraphBuilder& build, const Match& match) {
  const Node& node = match.root;
  const Node& target = match.producer("layer");
  Edge* const constant = match["constant"];
  if (!std::ranges::all_of(node.inputs(), is_float32) || target.outputs().size() > 1) return nullptr;
  if (!match["layer"]->sole_consumer()) return "other nodes read that layer's result";
  Edge* weights = target.input(1);
  Edge* bias = target.input(2);
  if (!is_constant(weights) || (bias && !is_constant(bias))) return "the weights are not constant";
  const Shape& shape = weights->constant()->shape();
  const std::optional<int> rank = target.output()->info.rank();
  if (!rank || shape.empty() || (bias && bias->constant()->shape() != Shape{shape[0]})) return nullptr;
  const bool is_conv = target.is("Conv");
  if (!is_conv && (shape.size() != 1 || !is_last_axis(target, target.attributes.as<SoftmaxAttributes>().axis)))
    return nullptr;
  if (!varies_only_along(*constant, *rank, is_conv ? 1 : *rank - 1, shape[0]))
    return "its constant is not one finite value for each channel";
  if (node.is("Add") && target.is("RMSNormalization")) return nullptr;
  // Scaled weights are a new copy in float, which is not worth making of shared ones, or of 16-bit ones.
  if (node.is("Mul") && is_conv && (weights->consumers().size() > 1 || weights->constant()->narrow_source()))
    return "the weights are shared, or have 16 bits";
  // A count that is scaled as a whole is rounded once, and not in every term.
  if (node.is("Mul") && is_conv && sums_whole_numbers(target)) return "the convolution sums whole numbers";

  Edge* const each = build.op("Expand", {build.op("Reshape", {constant, build.ints({-1})}), build.ints({shape[0]})});
  if (node.is("Add")) {
    bias = bias ? build.op("Add", {bias, each}) : each;
  } else {
    weights = build.graph().add_constant(Constant::scaled(weights->constant(), *constant->value()));
    bias = bias ? build.op("Mul", {bias, each}) : nullptr;
  }
  std::vector<Edge*> inputs{target.input(0), weights};
  if (bias) inputs.push_back(bias);
  return build.node({.op_type = target.op_type, .attributes = target.attributes, .name = target.name}, inputs, 1)[0];
}

}  // namespace

Edge* decompose_batch_normalization(const GraphBuilder& build, const Node& node) {
  if (!node.is("BatchNormalization") || node.attributes.as<BatchNormalizationAttributes>().is_training) return nullptr;
  const int rank = node.input(0)->info.rank().value_or(0);
  if (rank < 2 || !std::ranges::all_of(node.inputs(), is_float32)) return nullptr;
  Shape per_channel(static_cast<size_t>(rank - 1), 1);
  per_channel[0] = -1;
  const auto spread = [&](Edge* vector) { return build.op("Reshape", {vector, build.ints(per_channel)}); };
  Edge* const epsilon = build.scalar(DataType::kFloat32, node.attributes.as<NormalizationAttributes>().epsilon);
  Edge* const factor = build.op("Div", {node.input(1), build.op("Sqrt", {build.op("Add", {node.input(4), epsilon})})});
  Edge* const offset = build.op("Sub", {node.input(2), build.op("Mul", {node.input(3), factor})});
  return build.op("Add", {build.op("Mul", {node.input(0), spread(factor)}), spread(offset)});
}

void add_affine_rules(Rules& rules) {
  using namespace pattern;
  const Pattern layer =
      either({op("Conv").as("layer"), op("LayerNormalization").as("layer"), op("RMSNormalization").as("layer")});
  rules.push_back({"part of the weights before it",
                   either({op("Mul", {layer, constant("constant")}), op("Add", {layer, constant("constant")})}),
                   absorb_affine});
}

}  // namespace ferrule
