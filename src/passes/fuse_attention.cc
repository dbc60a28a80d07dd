// Finds attention by its structure: a GEMM, any elementwise steps, a softmax and a second GEMM.
#include <algorithm>
#include <cmath>

#include "ops/fused/fused.h"
#include "passes/attention.h"
#include "passes/fusion.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Scales, masks, biases and a soft cap.
constexpr size_t kMostScoreSteps = 7;

// Weights are better packed once, by the kernel of an ordinary GEMM.
bool is_matmul_of_activations(const Node* node) {
  return node && node->is("MatMul") && is_float32(node->output()) && !node->input(1)->constant();
}

// The nodes from `first` to a softmax along the last axis, each the only reader of the one before. Empty if there is
// none. Nodes further on may not have been inferred yet, so `is_step` says which may lie between.
std::vector<Node*> path_to_softmax(const Node& first, bool (*is_step)(const Node&)) {
  std::vector<Node*> path;
  for (Node* next = first.output()->sole_consumer(); next && path.size() <= kMostScoreSteps;) {
    path.push_back(next);
    if (next->is("Softmax")) return path;
    next = is_step(*next) && next->output() ? next->output()->sole_consumer() : nullptr;
  }
  return {};
}

bool leads_to_softmax(const Node& node) {
  const auto is_step = [](const Node& step) {
    return step.is("Mul") || step.is("Div") || step.is("Add") || step.is("Where");
  };
  return !path_to_softmax(node, is_step).empty();
}

// Where(IsNaN(weights), 0, weights), as IsNaN and Where. Empty if the weights are used otherwise.
std::vector<Node*> nan_guard(const Edge* weights) {
  if (weights->is_graph_output() || weights->consumers().size() != 2) return {};
  std::vector<Node*> guard = weights->consumers();
  if (guard[0]->is("Where")) std::swap(guard[0], guard[1]);
  const Node& select = *guard[1];
  if (!guard[0]->is("IsNaN") || !select.is("Where") || guard[0]->output()->sole_consumer() != &select) return {};
  return is_constant_equal_to(select.input(1), 0) && select.input(2) == weights ? guard : std::vector<Node*>();
}

// The other input and the factor, if a node multiplies or divides by a constant of moderate size.
std::optional<std::pair<Edge*, double>> as_scaling(const Node* node) {
  std::optional<std::pair<Edge*, double>> scaling = node && node->is("Mul") ? split_scalar(node) : std::nullopt;
  if (const auto divisor = node && node->is("Div") ? scalar_operand(*node, 1) : std::nullopt) {
    scaling = {node->input(0), 1 / *divisor};
  }
  return scaling && std::abs(std::log2(std::abs(scaling->second))) <= 16 ? scaling : std::nullopt;
}

}  // namespace

std::vector<Node*> attention_from(Node& scores, NearMisses* misses) {
  if (!scores.is("MatMul") || scores.input(1)->constant()) return {};
  const auto miss = [&](std::string_view why_not) {
    if (misses) misses->add(scores, "fused attention", why_not);
    return std::vector<Node*>();
  };
  if (!is_float32(scores.output()))
    return leads_to_softmax(scores) ? miss("it does not compute in float32") : std::vector<Node*>();
  std::vector<Node*> members = path_to_softmax(scores, is_pointwise);
  if (members.empty()) return {};
  if (!is_last_axis(*members.back(), members.back()->attributes.as<SoftmaxAttributes>().axis))
    return miss("its softmax is not along the last axis");
  const std::vector<Node*> guard = nan_guard(members.back()->output());
  members.insert(members.end(), guard.begin(), guard.end());
  const Edge* const weights = members.back()->output();
  Node* const mix = weights->sole_consumer();
  if (mix == nullptr) return miss("the result of its softmax is an output, or has several readers");
  if (!is_matmul_of_activations(mix) || mix->input(0) != weights)
    return miss("its softmax does not go straight to a MatMul with the values");
  members.insert(members.begin(), &scores);
  members.push_back(mix);
  return members;
}

// Whether exporters scale the queries, the keys or the scores, it ends as a factor that the GEMM applies for free.
Edge* gather_attention_scales(const GraphBuilder& build, const Node& node) {
  const auto scaled = [&](Edge* scores, double factor) {
    return build.op("Mul", {scores, build.scalar(DataType::kFloat32, factor)});
  };
  if (node.is("Div") && is_matmul_of_activations(node.input(0)->producer()) && leads_to_softmax(node)) {
    const auto scaling = as_scaling(&node);
    return scaling ? scaled(scaling->first, scaling->second) : nullptr;
  }
  if (!is_matmul_of_activations(&node) || !leads_to_softmax(node)) return nullptr;
  std::vector<Edge*> inputs = node.inputs();
  double factor = 1;
  for (Edge*& input : inputs) {
    if (const auto scaling = as_scaling(input->sole_consumer() ? input->producer() : nullptr)) {
      input = scaling->first;
      factor *= scaling->second;
    }
  }
  return inputs == node.inputs() ? nullptr : scaled(build.op("MatMul", inputs), factor);
}

void fuse_attention(Graph& graph, NearMisses& misses) {
  for (Node& node : graph.nodes()) {
    std::vector<Node*> members = attention_from(node, &misses);
    if (members.empty()) continue;
    for (const Edge* operand : {members.back()->input(1), node.input(1)}) {
      if (operand->sole_consumer() && repeats_heads(operand->producer()))
        members.insert(members.begin(), operand->producer());
    }
    fuse(graph, kFusedAttention, members);
  }
  graph.remove_unused();
}

}  // namespace ferrule
