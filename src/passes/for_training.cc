#include "passes/for_training.h"

#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"
#include "ops/fused/training_steps.h"
#include "passes/attention.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

constexpr int kSweeps = 3;

// Scaling the filters in place of the image leaves one image less to keep for the gradient.
Edge* normalize_filters(const GraphBuilder& build, const Node& node) {
  const Node* const conv = node.is("BatchNormalization") ? made_only_for_one(node.input(0), "Conv") : nullptr;
  if (!conv || !conv->input(1)->info.rank() || !std::ranges::all_of(node.inputs(), is_float32)) return nullptr;
  const auto settings = node.attributes.as<BatchNormalizationAttributes>();
  if (settings.is_training) return nullptr;
  Edge* const variance = build.op("Add", {node.input(4), build.scalar(DataType::kFloat32, settings.epsilon)});
  Edge* const factor = build.op("Div", {node.input(1), build.op("Sqrt", {variance})});
  Shape column(conv->input(1)->info.rank().value_or(1), 1);
  column[0] = -1;
  Edge* const mean = conv->input(2) ? build.op("Sub", {node.input(3), conv->input(2)}) : node.input(3);
  return build.op("Conv",
                  {conv->input(0), build.op("Mul", {conv->input(1), build.reshape(factor, column)}),
                   build.op("Sub", {node.input(2), build.op("Mul", {mean, factor})})},
                  conv->attributes);
}

bool fits_heads_of(const Edge* shared, const Edge* queries) {
  return shared->info.rank() == 4 && shared->info.dim(0) == queries->info.dim(0) &&
         shared->info.dim(1) == queries->info.dim(1);
}

// From the first GEMM, which `attention_from` starts at: scales, then up to two addends, a softmax and the second GEMM.
void make_attention_node(Graph& graph, Node& products) {
  const std::vector<Node*> members = attention_from(products, nullptr);
  if (members.empty() || products.input(0)->info.rank() != 4) return;
  Node& mix = *members.back();
  if (!fits_heads_of(products.input(1), products.input(0)) || !fits_heads_of(mix.input(1), products.input(0))) return;
  float scale = 1;
  std::vector<Edge*> addends;
  for (size_t i = 1; !members[i]->is("Softmax"); ++i) {
    const Node& step = *members[i];
    const Edge* const scores = members[i - 1]->output();
    if (const auto factor = split_scalar(&step); step.is("Mul") && addends.empty() && factor && factor->second != 0) {
      scale *= static_cast<float>(factor->second);
      continue;
    }
    // An addend that might enlarge the scores would not be a mask.
    const ValueInfo& sum = step.output()->info;
    const auto may_grow = [&](int axis) { return scores->info.dim(axis) == 1 && sum.dim(axis) != 1; };
    if (!step.is("Add") || addends.size() == 2 || sum.rank() != 4 ||
        std::ranges::any_of(std::array{0, 1, 2, 3}, may_grow))
      return;
    addends.push_back(step.other_input(scores));
  }
  addends.resize(2);
  const GraphBuilder build(graph, mix);
  Edge* const keys = build.op("Transpose", {products.input(1)}, {{"perm", Shape{0, 1, 3, 2}}});
  graph.replace_uses(mix.output(), build_sdpa(build, {products.input(0), keys, mix.input(1), addends[0], addends[1]},
                                              {.scale = scale}));
}

// The integer sums of dynamically quantized values are computed in floats, which gradients can pass.
void sum_in_floats(Graph& graph, Node& cast) {
  const Node* const sums = cast.is("Cast") && is_float32(cast.output()) ? cast.input(0)->producer() : nullptr;
  if (!sums || !(sums->is("MatMulInteger") || sums->is("ConvInteger"))) return;
  const Node* const quantize = sums->input(0)->producer();
  if (!quantize || !quantize->is("DynamicQuantizeLinear") || !quantize->output(1) || !sums->input(2) ||
      sums->input(2) != quantize->output(2)) {
    return;
  }
  const GraphBuilder build(graph, cast);
  Edge* weights = build.cast(sums->input(1), DataType::kFloat32);
  if (sums->input(3)) {
    Edge* zeros = build.cast(sums->input(3), DataType::kFloat32);
    if (sums->is("ConvInteger")) {
      Shape column(sums->input(1)->info.rank().value_or(1), 1);
      column[0] = -1;
      zeros = build.reshape(zeros, column);
    }
    weights = build.op("Sub", {weights, zeros});
  }
  Edge* const values = build.op("DequantizeLinear", quantize->outputs());
  Edge* const scaled = build.op(sums->is("ConvInteger") ? "Conv" : "MatMul", {values, weights}, sums->attributes);
  graph.replace_uses(cast.output(), build.op("Div", {scaled, quantize->output(1)}));
}

void pass_gradient_through(Graph& graph, Node& node) {
  const Node* const quantize = node.is("DequantizeLinear") ? node.input(0)->producer() : nullptr;
  if (!quantize || !(quantize->is("QuantizeLinear") || quantize->is("DynamicQuantizeLinear"))) return;
  if (quantize->input(0)->constant() || quantize->input(0)->info.type != node.output()->info.type) return;
  const GraphBuilder build(graph, node);
  Edge* const rounded = build.op("DequantizeLinear", node.inputs(), node.attributes);
  graph.replace_uses(node.output(), build.node({std::string(kStraightThrough), {}, std::string(kFusedDomain)},
                                               {quantize->input(0), rounded, node.input(1)}, 1)[0]);
}

}  // namespace

void simplify_for_training(Graph& graph) {
  static const auto& kRewrites = *new Rewrites(
      {remove_no_op, simplify_sizes, gather_attention_scales, normalize_filters},
      {add_flattened_softmax_rules, add_activation_rules, add_normalization_rules, add_spelled_out_softmax_rules});
  NearMisses unwanted;
  size_t bytes_to_spare = graph.limits.folded_bytes;
  const auto rewrite = [&](Graph& each, Node& node) {
    // Quantized weights stay small.
    if (node.is("DequantizeLinear") || fold_constants(each, node, bytes_to_spare) || inline_constant_if(each, node))
      return;
    kRewrites.apply_first(each, node, unwanted);
  };
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    infer_shapes(graph, rewrite, Composites::kKeepAttention);
    for_each_graph(graph, [](Graph& each) { merge_duplicates(each); });
  }
  for_each_graph(graph, [](Graph& each) {
    for (Node& node : each.nodes()) make_attention_node(each, node);
    for (Node& node : each.nodes()) sum_in_floats(each, node);
  });
  infer_shapes(graph, nullptr, Composites::kKeepAttention);
  // Last, since inference would expand it.
  for_each_graph(graph, [](Graph& each) {
    each.remove_unused();
    for (Node& node : each.nodes()) pass_gradient_through(each, node);
    each.remove_unused();
    for (Node& node : each.nodes()) {
      if (node.def) continue;
      resolve(node);
      node.output()->info.type = node.input(is_fused(node, kStraightThrough) ? 0 : 1)->info.type;
    }
  });
}

}  // namespace ferrule
