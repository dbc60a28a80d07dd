// The walk goes from the outputs to the inputs. Padding stops being read where a mask takes it out, in attention or in
// pooling, and stays unread through every node that treats each token by itself.
#include "passes/unread_padding.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/convert.h"
#include "core/strided.h"
#include "ops/fused/sdpa.h"
#include "ops/interpreter.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

constexpr int kMostMaskingSteps = 8;
constexpr double kCertainPenalty = 1e30;
constexpr double kUsualPenalty = 5e3;

template <class T>
class BroadcastValues {
 public:
  BroadcastValues(const Tensor& tensor, const Shape& shape)
      : values_(converted(tensor, kDataTypeOf<T>)), strides_(broadcast_strides(tensor.shape(), shape)) {}

  /// Visits the index of one element of each distinct row, and of every row along the `whole` axes.
  bool all_of(Shape shape, std::initializer_list<size_t> whole, FunctionRef<bool(const Shape&)> test) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (strides_[axis] == 0 && std::ranges::count(whole, axis) == 0) shape[axis] = 1;
    }
    if (element_count(shape) == 0) return false;
    Shape index(shape.size());
    while (test(index)) {
      if (!next_index(index, shape)) return true;
    }
    return false;
  }

  T at(const Shape& index) const { return values_.values<T>()[offset_of(index, strides_)]; }

 private:
  Tensor values_;
  Strides strides_;
};

bool is_zero(const Edge* edge) { return is_constant_equal_to(edge, 0); }

}  // namespace

UnreadPadding::UnreadPadding(const Graph& graph, const Probe& probe, const Edge* mask_input, Tensor mask,
                             std::span<Edge* const> zeroed_outputs, PaddingProof proof)
    : probe_(probe),
      flow_(graph, mask_input),
      mask_(std::move(mask)),
      batch_(mask_.dim(0)),
      length_(mask_.dim(1)),
      proof_(proof),
      unread_(graph.edge_count()) {
  for (const Edge* output : graph.outputs()) {
    AxesList& unread = unread_[output->id()].emplace();
    if (const auto axes = leading_axes(output); axes && std::ranges::count(zeroed_outputs, output) > 0)
      unread.push_back(*axes);
  }
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.def->has(kReadsOnlyShapes)) continue;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Edge* const input = node.input(i);
      if (input == nullptr || probe.value(input)) continue;
      AxesList agreed;
      std::optional<AxesList>& so_far = unread_[input->id()];
      for (const TokenAxes& axes : unread_by(node, i)) {
        if (!so_far || is_unread(input, axes)) agreed.push_back(axes);
      }
      if (agreed.empty() && !last_obstacle_ && input->producer() && is_float(input->info.type) && probe.shape(input) &&
          std::ranges::count(*probe.shape(input), length_) > 0)
        last_obstacle_ = &node;
      so_far = std::move(agreed);
    }
  }
}

std::optional<TokenAxes> UnreadPadding::leading_axes(const Edge* edge) const {
  const Shape* const shape = probe_.shape(edge);
  return shape && shape->size() >= 2 && (*shape)[0] == batch_ ? axes_in(edge, 1) : std::nullopt;
}

bool UnreadPadding::is_unread(const Edge* edge, const TokenAxes& axes) const {
  const std::optional<AxesList>& unread = unread_[edge->id()];
  return unread && std::ranges::count(*unread, axes) > 0;
}

// The batch is the outer part of the first axis, which it may share with the heads.
std::optional<TokenAxes> UnreadPadding::axes_in(const Edge* edge, int64_t token_axis) const {
  const Shape* const shape = probe_.shape(edge);
  if (!shape) return std::nullopt;
  if (token_axis < 0) token_axis += std::ssize(*shape);
  if (token_axis < 1 || (*shape)[token_axis] != length_ || (*shape)[0] % batch_ != 0 || element_count(*shape) == 0)
    return std::nullopt;
  // A fixed size only happens to be that of the example.
  if (edge->info.dim(token_axis).is_constant() && !flow_.mask()->info.dim(1).is_constant()) return std::nullopt;
  return TokenAxes{FlatAxis::of(element_count(*shape) / batch_, batch_), FlatAxis::of(*shape, token_axis)};
}

bool UnreadPadding::has_axes_of(const Edge* edge, const Edge* scores) const {
  return axes_in(edge, -1) == axes_in(scores, -1) && axes_in(edge, -2) == axes_in(scores, -2);
}

bool UnreadPadding::has_unread_queries(const Edge* edge) const {
  const std::optional<TokenAxes> queries = axes_in(edge, -2);
  return queries && is_unread(edge, *queries);
}

UnreadPadding::AxesList UnreadPadding::unread_by(const Node& node, size_t input) const {
  std::optional<AxesList> common;
  for (const Edge* output : node.outputs()) {
    if (output == nullptr || !unread_[output->id()]) continue;
    AxesList traced;
    for (const TokenAxes& axes : unread_[output->id()].value_or(AxesList())) {
      const AxisSource batch = trace_axis(probe_, node, output, axes.batch, input);
      const AxisSource tokens = trace_axis(probe_, node, output, axes.tokens, input);
      const TokenAxes source{batch.axis, tokens.axis};
      if (batch.kind == AxisSource::Kind::kOwnPart && tokens.kind == AxisSource::Kind::kOwnPart &&
          (!common || std::ranges::count(*common, source) > 0))
        traced.push_back(source);
    }
    common = std::move(traced);
  }
  AxesList unread = common.value_or(AxesList());
  if (const auto masked = masked_by(node, input); masked && std::ranges::count(unread, *masked) == 0)
    unread.push_back(*masked);
  return unread;
}

std::optional<TokenAxes> UnreadPadding::masked_by(const Node& node, size_t input) const {
  const Edge* const x = node.input(input);
  const Shape* const shape = probe_.shape(x);
  const Shape* const result = probe_.shape(node.output());
  if (!shape || !result) return std::nullopt;
  const auto when = [&](bool is_masked, int64_t token_axis) {
    return is_masked ? axes_in(x, token_axis) : std::nullopt;
  };
  if (node.is("Softmax")) return when(softmax_hides_padding(node, has_unread_queries(node.output())), -1);
  if (is_sdpa(node) && (input == SdpaEdges::kKeys || input == SdpaEdges::kValues))
    return when(sdpa_hides_padding(node), 2);
  if (node.is("MatMul") && input == 1) {
    const Shape* const weights = probe_.shape(node.input(0));
    return when(weights && shape->size() >= 3 && weights->size() == shape->size() && (*weights)[0] == (*shape)[0] &&
                    has_no_weight_on_padding(node.input(0), has_unread_queries(node.output())),
                -2);
  }
  if (!leading_axes(x)) return std::nullopt;
  if (input == 0 && flow_.depends_on_mask(x) && reads_only_first_token(node)) return leading_axes(x);
  if (*shape != *result) return std::nullopt;
  if (node.is("Mul")) return when(is_at_padding(node.input(1 - input), x, false), 1);
  return when(node.is("Where") && input > 0 && is_at_padding(node.input(0), x, input == 2), 1);
}

bool UnreadPadding::reads_only_first_token(const Node& node) const {
  const size_t rank = probe_.shape(node.input(0))->size();
  if (node.is("Gather"))
    return normalize_axis(node.attributes.as<GatherAttributes>().axis, rank) == 1 && is_zero(node.input(1));
  if (!node.is("Slice") || !is_zero(node.input(1)) || constant_ints(node.input(2)) != Shape{1}) return false;
  const Shape axes = constant_ints(node.input(3)).value_or(Shape());
  return axes.size() == 1 && normalize_axis(axes[0], rank) == 1;
}

bool UnreadPadding::is_at_padding(const Edge* factor, const Edge* result, bool value) const {
  if (!masking_value(factor)) return false;
  const Shape& shape = *probe_.shape(result);
  const BroadcastValues<bool> values(probe_.value(factor)->load(), shape);
  return values.all_of(shape, {0, 1}, [&](const Shape& index) {
    return mask_.values<bool>()[index[0] * length_ + index[1]] || values.at(index) == value;
  });
}

bool UnreadPadding::has_no_weight_on_padding(const Edge* weights, bool skips_padded_queries) const {
  const Shape& shape = *probe_.shape(weights);
  if (!axes_in(weights, -1)) return false;
  if (const Constant* const known = masking_value(weights)) {
    const BroadcastValues<bool> values(known->load(), shape);
    return shape[0] == batch_ && values.all_of(shape, {0, shape.size() - 1}, [&](const Shape& index) {
      return mask_.values<bool>()[index[0] * length_ + index.back()] || !values.at(index);
    });
  }
  for (const Node* node = weights->producer(); node && has_axes_of(node->output(), weights);) {
    if (node->is("Softmax")) return softmax_hides_padding(*node, skips_padded_queries);
    if (node->is("Where") && is_zero(node->input(1))) {
      node = node->input(2)->producer();
    } else {
      node = node->is("Cast") || node->is("Reshape") ? node->input(0)->producer() : nullptr;
    }
  }
  return false;
}

bool UnreadPadding::softmax_hides_padding(const Node& softmax, bool skips_padded_queries) const {
  const Edge* scores = softmax.input(0);
  if (!axes_in(scores, -1) || !is_last_axis(softmax, softmax.attributes.as<SoftmaxAttributes>().axis)) return false;
  // Older exports merge the heads with the batch, once the mask is added.
  if (const Node* const merge = made_by(scores, "Reshape"); merge && has_axes_of(merge->input(0), scores))
    scores = merge->input(0);
  return hides_padding(scores, *probe_.shape(scores), skips_padded_queries);
}

bool UnreadPadding::sdpa_hides_padding(const Node& sdpa) const {
  const auto in = SdpaEdges::from([&](size_t index) { return sdpa.input(index); });
  const bool skips_padded_queries = has_unread_queries(sdpa.output());
  const SdpaAttributes attributes = SdpaAttributes::of(sdpa.attributes);
  // Whatever the positions hide, a query that is not moved sees itself.
  const bool is_positional = attributes.positions().depends_on_position() || attributes.window != VisibleKeys::kNone;
  if (in.key_counts || in.query_offsets || attributes.window == 0 || (is_positional && !skips_padded_queries))
    return false;
  Shape scores = *probe_.shape(sdpa.output());
  scores.back() = length_;
  const Edge* const addend = in.mask ? in.mask : in.bias;
  return addend && axes_in(in.keys, 2) && hides_padding(addend, scores, skips_padded_queries);
}

bool UnreadPadding::hides_padding(const Edge* penalized, const Shape& scores, bool skips_padded_queries) const {
  const std::optional<Tensor> penalties = penalties_of(penalized);
  if (!penalties || scores.size() < 3 || scores[0] != batch_) return false;
  const double least_penalty = proof_ == PaddingProof::kCertain ? kCertainPenalty : kUsualPenalty;
  const BroadcastValues<double> values(*penalties, scores);
  const size_t keys = scores.size() - 1;
  return values.all_of(scores, {0, keys - 1, keys}, [&](const Shape& index) {
    const std::span<const bool> is_real = mask_.values<bool>().subspan(index[0] * length_, length_);
    const int64_t query = index[keys - 1];
    if (is_real[index[keys]] || (skips_padded_queries && !is_real[query])) return true;
    Shape seen = index;
    seen[keys] = skips_padded_queries ? query : 0;
    return std::abs(values.at(seen)) < least_penalty && values.at(seen) - values.at(index) >= least_penalty;
  });
}

// What the scores would be if all that comes from the activations were 0. Absent if the proof cannot rely on that.
std::optional<Tensor> UnreadPadding::penalties_of(const Edge* scores, int depth) const {
  const Constant* const known = probe_.value(scores);
  if (known && (!flow_.depends_on_mask(scores) || masking_value(scores))) return known->load();
  const Node* const node = scores->producer();
  if (!node || depth == kMostMaskingSteps || !keeps_penalties(*node)) {
    // A second mask could hide all the keys of a query, which would then weigh the padded ones like the rest.
    if (proof_ == PaddingProof::kCertain && !flow_.is_activation(scores)) return std::nullopt;
    return Tensor::zeros(scores->info.type, {});
  }
  std::vector<Value> inputs;
  for (const Edge* input : node->inputs()) {
    std::optional<Tensor> penalties = penalties_of(input, depth + 1);
    if (!penalties) return std::nullopt;
    inputs.emplace_back(*std::move(penalties));
  }
  Interpreter interpreter;
  return evaluate(*node, inputs, 1, interpreter)[0].tensor();
}

bool UnreadPadding::keeps_penalties(const Node& node) const {
  const bool trusts_example = proof_ == PaddingProof::kExample;
  if (node.is("Where")) return trusts_example ? probe_.value(node.input(0)) : masking_value(node.input(0));
  if (node.is("Max") && trusts_example) return true;
  if (node.is("Max") || node.is("Mul") || node.is("Div"))
    return node.inputs().size() == 2 && node.input(1)->constant() && (trusts_example || is_uniform(node.input(1)));
  return node.is("Add") || node.is("Cast");
}

// Null unless it is made of the mask, in a way that the proof can rely on.
const Constant* UnreadPadding::masking_value(const Edge* edge) const {
  const bool is_reliable = proof_ == PaddingProof::kCertain ? flow_.follows_mask(edge) : flow_.depends_on_mask(edge);
  return is_reliable ? probe_.value(edge) : nullptr;
}

}  // namespace ferrule
