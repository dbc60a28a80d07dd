#include "generation/cached_attention.h"

#include <algorithm>

#include "core/convert.h"
#include "core/strided.h"
#include "generation/past_join.h"
#include "ops/contrib/families.h"
#include "ops/fused/sdpa.h"
#include "passes/attention.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

std::optional<PastJoin> join_behind(Edge* edge, bool is_transposed, std::span<Edge* const> pasts) {
  const Node* node = edge->producer();
  for (; node && (node->is("Cast") || node->is("Transpose") || repeats_heads(node));
       node = node->input(0)->producer()) {
    if (!node->is("Transpose")) continue;
    if (!std::ranges::equal(node->attributes.as<TransposeAttributes>().order, Shape{0, 1, 3, 2})) return std::nullopt;
    is_transposed = !is_transposed;
  }
  const std::optional<PastJoin> join = is_transposed ? std::nullopt : PastJoin::ending_in(node);
  return join && std::ranges::count(pasts, before_casts(join->past)) > 0 ? join : std::nullopt;
}

// Scores are scaled, perhaps capped, and then masked. Returns false for any other order.
bool read_score_steps(const GraphBuilder& build, std::span<Node* const> steps, const Edge* scores,
                      CachedAttention& attention) {
  PagedAttentionAttributes& attributes = attention.attributes;
  bool is_capped = false;
  for (const Node* step : steps) {
    const auto product = step->is("Mul") ? split_scalar(step) : std::nullopt;
    const auto divisor = step->is("Div") ? scalar_operand(*step, 1) : std::nullopt;
    if ((product || divisor) && !attention.addend) {
      const auto factor = static_cast<float>(product ? product->second : 1 / divisor.value_or(1));
      attributes.scale *= factor;
      if (is_capped) attributes.softcap *= factor;
    } else if (step->is("Tanh") && !attention.addend && !std::exchange(is_capped, true)) {
      attributes.softcap = 1;
    } else if (step->is("Add") || step->is("Where") || (step->is("Max") && attention.addend)) {
      // A selection must put a penalty in place of the score, which then hardly differs from their sum.
      const Edge* const filler = step->is("Add")                   ? nullptr
                                 : step->inputs().back() == scores ? step->input(step->inputs().size() - 2)
                                                                   : step->inputs().back();
      if (filler && !(filler->value() && filler->value()->size() == 1 && to_double(*filler->value()) <= -1e4))
        return false;
      std::vector<Edge*> inputs = step->inputs();
      std::ranges::replace(inputs, scores, attention.addend ? attention.addend : build.scalar(DataType::kFloat32, 0));
      attention.addend = build.op(step->op_type, inputs);
    } else {
      return false;
    }
    scores = step->output();
  }
  return attributes.softcap >= 0;
}

}  // namespace

std::optional<CachedAttention> CachedAttention::at(Graph& graph, Node& node, std::span<Edge* const> pasts) {
  const std::vector<Node*> members = is_sdpa(node) ? std::vector{&node} : attention_from(node);
  if (members.empty() || node.input(0)->info.rank() != 4) return std::nullopt;
  const std::optional<PastJoin> keys = join_behind(node.input(1), !is_sdpa(node), pasts);
  const std::optional<PastJoin> values = join_behind(members.back()->input(is_sdpa(node) ? 2 : 1), false, pasts);
  if (!keys || !values || keys->update->info.dim(1) != values->update->info.dim(1)) return std::nullopt;
  CachedAttention attention{.last = members.back(),
                            .inputs = {node.input(0), keys->update, values->update, nullptr, nullptr},
                            .pasts = {before_casts(keys->past), before_casts(values->past)}};
  const GraphBuilder build(graph, *attention.last);
  if (!is_sdpa(node)) {
    const auto softmax = std::ranges::find_if(members, [](const Node* member) { return member->is("Softmax"); });
    return read_score_steps(build, {members.begin() + 1, softmax}, node.output(), attention) ? std::optional(attention)
                                                                                             : std::nullopt;
  }
  const auto in = SdpaEdges::from([&](size_t index) { return node.input(index); });
  const SdpaAttributes given = SdpaAttributes::of(node.attributes);
  if (given.right_reach != VisibleKeys::kNone || given.window == 0 ||
      (given.window != VisibleKeys::kNone && !given.is_causal))
    return std::nullopt;
  attention.attributes.scale = given.scale_for(keys->update->info.dim(3).value());
  attention.attributes.softcap = std::max(given.softcap, 0.0F);
  if (given.window != VisibleKeys::kNone) attention.attributes.window = given.window;
  if (given.left_reach != VisibleKeys::kNone) {
    if (given.window != VisibleKeys::kNone) return std::nullopt;
    attention.attributes.window = std::min<int64_t>(given.left_reach, INT32_MAX) + 1;
  }
  attention.inputs.sinks = in.sinks;
  attention.addend = in.bias ? add_optional(build, in.bias, in.mask) : in.mask;
  attention.is_causal = given.is_causal;
  attention.key_counts = in.key_counts;
  attention.query_offsets = in.query_offsets;
  return attention;
}

}  // namespace ferrule
