#include "tuning/int8_layers.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/strided.h"
#include "graph/builder.h"
#include "ops/typed_attributes.h"
#include "passes/queries.h"

namespace ferrule::tuning {
namespace {

using NodesByName = std::map<std::string_view, Node*>;

NodesByName nodes_by_name(Graph& graph) {
  NodesByName nodes;
  for (Node& node : graph.nodes()) nodes.emplace(node.name, &node);
  return nodes;
}

bool has_constant_weights(const Node& node) {
  const Edge* const weights = node.input(1);
  return is_float32(weights) && weights->constant() && weights->constant()->byte_size() > 0 &&
         !node.input(0)->constant();
}

bool can_be_int8(const Node& node) {
  if (!(node.is("Conv") || node.is("MatMul") || node.is("Gemm")) || !has_constant_weights(node)) return false;
  if (node.is("Conv")) return true;
  const auto gemm = node.attributes.as<GemmAttributes>();
  return node.input(1)->info.rank() == 2 && !gemm.transposes_a && gemm.alpha == 1 && gemm.beta == 1;
}

int output_axis_of(const Node& node) {
  return node.is("Conv") || node.attributes.as<GemmAttributes>().transposes_b ? 0 : 1;
}

Tensor transposed(const Tensor& matrix) { return Constant::transposed(Constant::of(matrix))->load(); }

FloatWeights weights_of(const Node& node) {
  Tensor filters = node.input(1)->constant()->load();
  if (output_axis_of(node) == 1) filters = transposed(filters);
  const Shape shape = filters.shape();
  FloatWeights weights{filters.reshaped({shape[0], shape[1], size_between(shape, 2, shape.size())}),
                       node.is("Conv") ? node.attributes.as<ConvAttributes>().groups : 1};
  if (const Edge* const bias = node.input(2);
      bias && bias->constant() && bias->constant()->shape() == Shape{shape[0]}) {
    const Tensor values = bias->constant()->load();
    weights.bias.assign(values.values<float>().begin(), values.values<float>().end());
  }
  return weights;
}

bool are_finite(const FloatWeights& weights) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(weights.filters.values<float>(), is_finite) &&
         std::ranges::all_of(weights.bias, is_finite);
}

// The convolution whose filters can take a group's factors. They are positive, and so pass through a Relu.
Node* absorber_of(const Int8Group& group, const Edge* input) {
  if (group.input.factors.empty() || group.channel_axis != 1 || input->is_graph_output() ||
      input->consumers().size() != group.nodes.size())
    return nullptr;
  if (const Node* const relu = made_by(input, "Relu"); relu && relu->input(0)->sole_consumer()) input = relu->input(0);
  const Node* const conv = made_by(input, "Conv");
  return conv && has_constant_weights(*conv) && (!conv->input(2) || conv->input(2)->constant()) ? input->producer()
                                                                                                : nullptr;
}

template <class T>
Tensor vector_of(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

std::vector<float> times(std::vector<float> values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

Edge* dequantized(const GraphBuilder& build, const Tensor& quants, const std::vector<float>& scales, int axis) {
  const Tensor zeros = Tensor::zeros(quants.type(), {std::ssize(scales)});
  return build.op("DequantizeLinear",
                  {build.constant(quants), build.constant(vector_of(scales)), build.constant(zeros)}, {{"axis", axis}});
}

Edge* rounded_input(const GraphBuilder& build, const Node& first, const Int8Input& how, bool are_factors_absorbed) {
  Edge* x = first.input(0);
  if (!how.factors.empty() && !are_factors_absorbed) {
    Shape shape(first.input(1)->constant()->shape().size() - 1, 1);
    shape[0] = std::ssize(how.factors);
    x = build.op("Mul", {x, build.constant(vector_of(how.factors).reshaped(shape))});
  }
  Edge* const scale = build.constant(Tensor::scalar(how.scale));
  Edge* const zero = build.constant(Tensor::scalar(how.zero));
  return build.op("DequantizeLinear", {build.op("QuantizeLinear", {x, scale, zero}), scale, zero});
}

}  // namespace

Int8Candidates::Int8Candidates(const Graph& graph) {
  std::map<std::pair<const Edge*, int>, size_t> positions;
  for (const Node& node : graph.nodes()) {
    if (!can_be_int8(node)) continue;
    const int axis = node.is("Conv") ? 1 : -1;
    const auto [entry, is_new] = positions.try_emplace({node.input(0), axis}, groups.size());
    if (is_new) {
      groups.push_back({{}, axis});
      inputs.push_back(node.input(0));
    }
    groups[entry->second].nodes.push_back(node.name);
  }
}

void quantize(Graph& graph, std::span<Int8Group> groups) {
  const NodesByName nodes = nodes_by_name(graph);
  for (Int8Group& group : groups) {
    if (!group.statistics.has_range()) continue;
    std::vector<FloatWeights> readers;
    readers.reserve(group.nodes.size());
    for (const std::string& name : group.nodes) readers.push_back(weights_of(*nodes.at(name)));
    if (!std::ranges::all_of(readers, are_finite)) continue;
    group.input = quantize_input(group.statistics, readers);
    for (size_t i = 0; i < readers.size(); ++i) {
      const Node& node = *nodes.at(group.nodes[i]);
      const Shape& shape = node.input(1)->constant()->shape();
      Tensor& quants = group.weights.emplace_back(quantize_weights(readers[i], group.statistics, group.input)).quants;
      quants = output_axis_of(node) == 0 ? quants.reshaped(shape) : transposed(quants.reshaped({shape[1], shape[0]}));
    }
  }
}

void insert_qdq(Graph& graph, std::span<const Int8Group* const> groups) {
  const NodesByName nodes = nodes_by_name(graph);
  std::vector<const Node*> absorbers;
  std::map<Node*, std::span<const float>> output_factors;
  for (const Int8Group* group : groups) {
    Node* const absorber = absorber_of(*group, nodes.at(group->nodes[0])->input(0));
    absorbers.push_back(absorber);
    if (absorber) output_factors.emplace(absorber, group->input.factors);
  }
  for (size_t index = 0; index < groups.size(); ++index) {
    const Int8Group& group = *groups[index];
    Node& first = *nodes.at(group.nodes[0]);
    Edge* const x = rounded_input(GraphBuilder(graph, first), first, group.input, absorbers[index] != nullptr);
    for (size_t i = 0; i < group.nodes.size(); ++i) {
      Node& node = *nodes.at(group.nodes[i]);
      const Int8Weights& weights = group.weights[i];
      std::vector<float> scales = weights.scales;
      if (const auto factors = output_factors.extract(&node))
        std::ranges::transform(scales, factors.mapped(), scales.begin(), std::multiplies());
      const GraphBuilder build(graph, node);
      graph.set_input(node, 0, x);
      graph.set_input(node, 1, dequantized(build, weights.quants, scales, output_axis_of(node)));
      if (!weights.bias.empty())
        graph.set_input(node, 2, dequantized(build, vector_of(weights.bias), times(scales, group.input.scale), 0));
    }
  }
  // What is left stays in floats.
  for (const auto& [conv, factors] : output_factors) {
    const Tensor each = vector_of(std::vector(factors.begin(), factors.end()));
    for (size_t i = 1; conv->input(i); ++i)
      graph.set_input(*conv, i, graph.add_constant(Constant::scaled(conv->input(i)->constant(), each)));
  }
  graph.remove_unused();
}

}  // namespace ferrule::tuning
