// One sequence is probed with padding and without. Each axis that the padding lengthens must pass through a node token
// by token, or end in one that gives the padding no weight. That it is not read would not do: a mean still counts it.
#include "batching/harmless_padding.h"

#include <algorithm>

#include "batching/examples.h"
#include "core/convert.h"
#include "ops/fused/sdpa.h"
#include "passes/obstacle.h"
#include "passes/queries.h"
#include "passes/unread_padding.h"

namespace ferrule {
namespace {

constexpr int64_t kRealLength = 6;
constexpr int64_t kPaddedLength = 13;

Tensor example_mask(int64_t length) {
  Tensor mask = Tensor::zeros(DataType::kBool, {1, length});
  std::ranges::fill(mask.mutable_values<bool>().first(kRealLength), true);
  return mask;
}

Probe probe_for(const Graph& graph, const PaddedInputs& padded, int64_t length) {
  std::vector<Probe::Input> inputs = example_inputs(graph, 1, kExampleSizes[1]);
  const auto set_length = [&](size_t input) {
    if (std::optional<Dims>& shape = inputs[input].info.shape) (*shape)[1] = length;
  };
  std::ranges::for_each(padded.tokens, set_length);
  set_length(padded.mask);
  inputs[padded.mask].value = converted(example_mask(length), inputs[padded.mask].info.type);
  std::optional<Probe> probe = Probe::of(graph, inputs, Composites::kKeep);
  if (!probe) throw Obstacle("its shapes cannot be followed for an example mask");
  return *std::move(probe);
}

// Their padding is cut off.
std::vector<Edge*> lengthened_outputs(const Graph& graph, const Probe& padded) {
  std::vector<Edge*> outputs;
  std::ranges::copy_if(graph.outputs(), std::back_inserter(outputs), [&](const Edge* output) {
    return padded.shape(output) && padded.shape(output)->size() > 1 && !output->info.dim(1).is_constant();
  });
  return outputs;
}

class PaddingFlow {
 public:
  PaddingFlow(const Graph& graph, const PaddedInputs& inputs)
      : plain_(probe_for(graph, inputs, kRealLength)),
        padded_(probe_for(graph, inputs, kPaddedLength)),
        unread_(graph, padded_, graph.inputs()[inputs.mask], example_mask(kPaddedLength),
                lengthened_outputs(graph, padded_),
                inputs.zeroes_outputs ? PaddingProof::kExample : PaddingProof::kCertain) {}

  bool is_known(const Edge* edge) const { return padded_.value(edge) && plain_.value(edge); }

  Axes token_axes(const Edge* edge) const {
    const Shape* const plain = plain_.shape(edge);
    const Shape* const padded = padded_.shape(edge);
    need(plain && padded && plain->size() == padded->size(), "the shape of '{}' is not known", edge->name);
    Axes axes;
    for (size_t axis = 0; axis < plain->size(); ++axis) {
      if ((*plain)[axis] == (*padded)[axis]) continue;
      need((*plain)[axis] == kRealLength && (*padded)[axis] == kPaddedLength, "'{}' does not grow token by token",
           edge->name);
      axes.push_back(static_cast<int64_t>(axis));
    }
    if (!edge->constant() && is_known(edge))
      need(starts_with(padded_.value(edge)->load(), plain_.value(edge)->load()), "'{}' depends on the length",
           edge->name);
    return axes;
  }

  void follow(const Node& node) const {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!node.input(i) || (only_names_sizes(node, i) && !node.is("Resize"))) continue;
      for (const int64_t axis : token_axes(node.input(i))) {
        need(keeps_tokens_apart(node, i, axis) || ignores_padding(node, i, axis), "{} may read padded tokens",
             describe(node));
      }
    }
  }

 private:
  FlatAxis flat(const Edge* edge, int64_t axis) const { return FlatAxis::of(*padded_.shape(edge), axis); }
  bool is_unread(const Edge* edge, FlatAxis tokens) const { return unread_.is_unread(edge, {{}, tokens}); }

  bool keeps_tokens_apart(const Node& node, size_t input, int64_t axis) const {
    return std::ranges::all_of(node.outputs(), [&](const Edge* output) {
      return !output || !output->is_used() || std::ranges::any_of(token_axes(output), [&](int64_t each) {
        const AxisSource source = trace_axis(padded_, node, output, flat(output, each), input);
        return source.kind == AxisSource::Kind::kOwnPart && source.axis == flat(node.input(input), axis);
      });
    });
  }

  bool ignores_padding(const Node& node, size_t input, int64_t axis) const {
    const Edge* const x = node.input(input);
    if (is_unread(x, flat(x, axis)) || (input == 0 && axis == 1 && unread_.reads_only_first_token(node))) return true;
    // The padding comes last, and RoBERTa counts its positions so.
    if (node.is("CumSum")) return input == 0 && !node.attributes.as<CumulativeAttributes>().is_reversed;
    // What hides the keys or the values is checked with those.
    if (is_sdpa(node)) return (input == SdpaEdges::kBias || input == SdpaEdges::kMask) && is_known(x);
    if (node.is("MatMul") && input == 0) {
      const Edge* const values = node.input(1);
      const int64_t rank = std::ssize(*padded_.shape(values));
      return axis + 1 == std::ssize(*padded_.shape(x)) && rank > 2 && is_unread(values, flat(values, rank - 2));
    }
    const Node* const masking = node.is("ReduceSum") ? made_by(x, "Mul") : nullptr;
    return masking &&
           std::ranges::any_of(masking->inputs(), [&](const Edge* factor) { return is_unread(factor, flat(x, axis)); });
  }

  Probe plain_;
  Probe padded_;
  UnreadPadding unread_;
};

}  // namespace

std::vector<Axes> require_harmless_padding(const Graph& graph, const PaddedInputs& inputs) {
  const PaddingFlow flow(graph, inputs);
  for (const Node& node : graph.nodes()) {
    if (!std::ranges::all_of(node.outputs(), [&](const Edge* edge) { return !edge || flow.is_known(edge); }))
      flow.follow(node);
  }
  std::vector<Axes> token_axes;
  for (const Edge* output : graph.outputs()) token_axes.push_back(flow.token_axes(output));
  return token_axes;
}

}  // namespace ferrule
