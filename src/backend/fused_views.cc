#include "backend/fused_views.h"

#include <algorithm>

#include "ops/typed_attributes.h"

namespace ferrule {
namespace {

NodeSpan::iterator find_operator(NodeSpan nodes, std::string_view op_type) {
  return std::ranges::find_if(nodes, [&](const Node* node) { return node->is(op_type); });
}

AttentionView::Operand right_operand(const NodeGroup& group, const Node& matmul) {
  if (const int position = group.position(matmul.input(1)); position >= 0) return {position};
  const Node& repeat = *matmul.input(1)->producer();
  return {group.position(repeat.input(0)), repeat.output()->info.dim(1).value() / repeat.input(0)->info.dim(1).value()};
}

}  // namespace

IntegerGemmView::IntegerGemmView(const NodeGroup& group) : gemm(group.first()) {
  const NodeSpan nodes = group.nodes();
  if (nodes.size() == 1) return;
  if (nodes[1]->is("Add")) bias = nodes[1]->other_input(gemm.output());
  const auto cast = find_operator(nodes, "Cast");
  scales = cast[1]->other_input(cast[0]->output());
  scaled_sums = cast[1]->output();
  epilogue = {cast + 2, nodes.end()};
  if (!nodes.back()->is("QuantizeLinear")) return;
  quantize = nodes.back();
  if (epilogue.size() > 1) clamp = epilogue.front();
}

SeparableView::SeparableView(const NodeGroup& group)
    : has_expansion(group.first().attributes.as<ConvAttributes>().groups == 1) {
  for (NodeSpan rest = group.nodes(); !rest.empty();) {
    const auto next = find_operator(rest.subspan(1), "Conv");
    convolutions.emplace_back(NodeSpan(rest.begin(), next));
    rest = {next, rest.end()};
  }
}

AttentionView::AttentionView(const NodeGroup& group) {
  const NodeSpan nodes = group.nodes();
  const auto scores = find_operator(nodes, "MatMul");
  const auto softmax = find_operator(nodes, "Softmax");
  queries = group.position((*scores)->input(0));
  keys = right_operand(group, **scores);
  values = right_operand(group, *nodes.back());
  products = (*scores)->output();
  score_steps = {scores + 1, softmax};
  zeroes_nan = softmax[1]->is("IsNaN");
}

}  // namespace ferrule
