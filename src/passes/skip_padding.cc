// The real tokens of all sequences are laid end to end, as [1, tokens, features], for the GEMMs and the nodes between
// them. Any other node, such as attention, gets the padded shape back.
#include "passes/skip_padding.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/packed_rows.h"
#include "passes/queries.h"
#include "passes/unread_padding.h"

namespace ferrule {
namespace {

// Primes, which no other axis is likely to have. The batch holds every mask of that length that starts with a token.
constexpr int64_t kProbedBatch = 67;
constexpr int64_t kProbedLength = 7;

Tensor example_mask(const ValueInfo& declared) {
  const auto size_or = [&](int64_t axis, int64_t size) {
    return declared.dim(axis).is_constant() ? declared.dim(axis).value() : size;
  };
  const int64_t batch = size_or(0, kProbedBatch);
  const int64_t length = size_or(1, kProbedLength);
  Tensor mask = Tensor::empty(DataType::kBool, {batch, length});
  for (int64_t i = 0; i < mask.size(); ++i) {
    const int64_t token = i % length;
    // The first sequence has both holes and padding at its end, since it may be the only one.
    const int64_t pattern = i / length + 0b011010;
    mask.mutable_values<bool>()[i] = token == 0 || ((pattern >> ((token - 1) % (kProbedLength - 1))) & 1) != 0;
  }
  return mask;
}

std::optional<Probe> probe_with(const Graph& graph, const PaddedInputs& padded, const Tensor& mask,
                                Composites composites) {
  std::vector<Probe::Input> inputs;
  for (const Edge* input : graph.inputs()) inputs.push_back({input->info});
  const auto fix_sizes = [&](size_t input, size_t axes) {
    std::optional<Dims>& shape = inputs[input].info.shape;
    for (size_t axis = 0; shape && axis < axes; ++axis) {
      if (!(*shape)[axis].is_constant()) (*shape)[axis] = mask.dim(static_cast<int64_t>(axis));
    }
  };
  for (const size_t input : padded.tokens) fix_sizes(input, 2);
  for (const size_t input : padded.batched) fix_sizes(input, 1);
  fix_sizes(padded.mask, 2);
  inputs[padded.mask].value = converted(mask, inputs[padded.mask].info.type);
  return Probe::of(graph, inputs, composites);
}

bool multiplies_by_weights(const Node& node) {
  return is_block_quantized_gemm(node) ||
         ((node.is("MatMul") || node.is("MatMulInteger")) && node.input(1)->constant());
}

class TokenPacker {
 public:
  TokenPacker(Graph& graph, const Probe& probe, const UnreadPadding& unread, const PaddedInputs& inputs)
      : graph_(graph),
        probe_(probe),
        unread_(unread),
        mask_(graph.inputs()[inputs.mask]),
        token_inputs_(inputs_of_packed_gemms(inputs.tokens)) {}

  // Returns whether any node was packed.
  bool pack_nodes() {
    std::vector<Node*> nodes;
    for (Node& node : graph_.nodes()) nodes.push_back(&node);
    for (Node* node : nodes) {
      const GraphBuilder build(graph_, *node);
      if (const auto has_tokens = inputs_with_tokens(*node)) {
        pack(build, *node, *has_tokens);
        continue;
      }
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (!packed_results_.contains(node->input(i))) continue;
        graph_.set_input(
            *node, i,
            node->def->has(kReadsOnlyShapes) ? same_shape_as(build, node->input(i)) : unpacked(build, node->input(i)));
      }
    }
    std::vector<Edge*> outputs = graph_.outputs();
    for (Edge*& output : outputs) {
      if (packed_results_.contains(output)) output = unpacked(GraphBuilder(graph_), output);
    }
    graph_.set_outputs(outputs);
    return !packed_results_.empty();
  }

 private:
  // The others do not meet the mask, and may have any shape.
  std::vector<Edge*> inputs_of_packed_gemms(std::span<const size_t> candidates) const {
    std::vector<bool> is_read(graph_.edge_count());
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      if (!(multiplies_by_weights(node) && inputs_with_tokens(node)) &&
          std::ranges::none_of(node.outputs(), [&](const Edge* output) { return output && is_read[output->id()]; }))
        continue;
      for (const Edge* input : node.inputs()) {
        if (input) is_read[input->id()] = true;
      }
    }
    std::vector<Edge*> inputs;
    for (const size_t index : candidates) {
      if (is_read[graph_.inputs()[index]->id()]) inputs.push_back(graph_.inputs()[index]);
    }
    return inputs;
  }

  bool is_matrix_of_tokens(const Edge* edge) const {
    return edge->info.rank() == 3 && unread_.leading_axes(edge) && !probe_.value(edge);
  }

  // Absent unless the node can run on packed tokens, and is a GEMM or follows a node that does.
  std::optional<std::vector<bool>> inputs_with_tokens(const Node& node) const {
    const auto is_packed = [&](const Edge* edge) { return packed_results_.contains(edge); };
    if (!multiplies_by_weights(node) && std::ranges::none_of(node.inputs(), is_packed)) return std::nullopt;
    // These name the sizes of their results, or have more to do with positions than their first input shows.
    if (node.is("Reshape") || node.is("Expand") || node.is("Resize") || node.is("RotaryEmbedding")) return std::nullopt;
    if (node.is("Split") && only_splits_heads(node.output()))
      return std::nullopt;  // One copy then serves all its parts.
    std::vector<bool> has_tokens(node.inputs().size());
    for (const Edge* output : node.outputs()) {
      if (output == nullptr || !output->is_used()) continue;
      const std::optional<TokenAxes> axes = is_matrix_of_tokens(output) ? unread_.leading_axes(output) : std::nullopt;
      if (!axes || !unread_.is_unread(output, *axes)) return std::nullopt;
      for (size_t i = 0; i < has_tokens.size(); ++i) {
        const AxisSource batch = trace_axis(probe_, node, output, axes->batch, i);
        const AxisSource tokens = trace_axis(probe_, node, output, axes->tokens, i);
        has_tokens[i] = tokens.kind == AxisSource::Kind::kOwnPart;
        if (tokens.kind == AxisSource::Kind::kUnknown || (batch.kind != tokens.kind && axes->batch.size > 1))
          return std::nullopt;
        if (has_tokens[i] && (!is_matrix_of_tokens(node.input(i)) ||
                              unread_.leading_axes(node.input(i)) != TokenAxes{batch.axis, tokens.axis}))
          return std::nullopt;
      }
    }
    return std::ranges::count(has_tokens, true) > 0 ? std::optional(has_tokens) : std::nullopt;
  }

  void pack(const GraphBuilder& build, const Node& node, const std::vector<bool>& has_tokens) {
    std::vector<Edge*> inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (has_tokens[i]) inputs[i] = packed(build, inputs[i]);
    }
    const std::vector<Edge*> results = build.node(static_cast<const Operation&>(node), inputs, node.outputs().size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.output(i)) packed_results_[node.output(i)] = results[i];
    }
  }

  Edge* packed(const GraphBuilder& build, Edge* x) {
    if (packed_results_.contains(x)) return packed_results_[x];
    if (kept_ == nullptr) find_kept_tokens(build);
    Edge*& copy = packed_inputs_[x];
    if (copy == nullptr) copy = build_pack_rows(build, build.op("Expand", {x, padded_shape_}), kept_);
    return copy;
  }

  Edge* unpacked(const GraphBuilder& build, const Edge* x) {
    Edge*& copy = unpacked_[x];
    if (copy == nullptr) copy = build_unpack_rows(build, packed_results_.at(x), kept_, padded_shape_);
    return copy;
  }

  Edge* same_shape_as(const GraphBuilder& build, const Edge* x) {
    const Dim features = x->info.dim(2);
    if (!features.is_constant()) return unpacked(build, x);
    return build.op("Expand", {build.constant(Tensor::zeros(x->info.type, {features.value()})), padded_shape_});
  }

  // A sequence that does not start with a token is kept whole. Its first query may see no key, and so weigh all alike.
  void find_kept_tokens(const GraphBuilder& build) {
    Edge* mask = mask_;
    Edge* const zero = build.ints({0});
    Edge* const one = build.ints({1});
    for (Edge* input : token_inputs_) mask = build.op("Expand", {mask, build.op("Shape", {input}, {{"end", 2}})});
    Edge* const first = build.cast(build.op("Slice", {mask, zero, one, one}), DataType::kFloat32);
    Edge* const is_whole = build.op("Not", {build.op("Equal", {first, build.scalar(DataType::kFloat32, 1)})});
    Edge* const is_kept = build.op("Or", {build.cast(mask, DataType::kBool), is_whole});
    kept_ = build.op("Squeeze", {build.op("NonZero", {build.reshape(is_kept, {-1})}), zero});
    padded_shape_ = build.op("Concat", {build.op("Shape", {mask}), one}, {{"axis", 0}});
  }

  Graph& graph_;
  const Probe& probe_;
  const UnreadPadding& unread_;
  Edge* mask_;
  Edge* kept_ = nullptr;
  Edge* padded_shape_ = nullptr;  // [batch, tokens, 1]
  // By the edges of the graph as it was.
  std::unordered_map<const Edge*, Edge*> packed_results_;
  std::unordered_map<const Edge*, Edge*> packed_inputs_;
  std::unordered_map<const Edge*, Edge*> unpacked_;
  std::vector<Edge*> token_inputs_;
};

// A size that only happens to be the number of tokens is told by its being fixed where that is not, or by the rank.
std::vector<Edge*> outputs_with_tokens(const Graph& graph, const Probe& probe, const Edge* mask) {
  std::vector<Edge*> outputs;
  for (Edge* output : graph.outputs()) {
    const Shape* const shape = probe.shape(output);
    if (!shape || shape->size() < 2 || !is_float(output->info.type) ||
        !std::ranges::equal(std::span(*shape).first(2), *probe.shape(mask)))
      continue;
    if (mask->info.dim(1).is_constant() ? shape->size() > 2 : !output->info.dim(1).is_constant())
      outputs.push_back(output);
  }
  return outputs;
}

void zero_padding(Graph& graph, size_t output, size_t rank, Edge* mask) {
  const GraphBuilder build(graph);
  Shape shape(rank, 1);
  shape[0] = shape[1] = 0;
  std::vector<Edge*> outputs = graph.outputs();
  Edge* const is_real = build.reshape(build.cast(mask, DataType::kBool), shape);
  outputs[output] = build.op("Where", {is_real, outputs[output], build.scalar(outputs[output]->info.type, 0)});
  graph.set_outputs(outputs);
}

}  // namespace

std::optional<PaddedInputs> PaddedInputs::among(std::span<const ValueSpec> inputs) {
  const auto has_two_axes = [](const ValueSpec& spec) { return spec.shape && spec.shape->size() >= 2; };
  const auto is_mask = [&](const ValueSpec& spec) {
    return has_two_axes(spec) && spec.shape->size() == 2 && spec.name.find("mask") != std::string::npos &&
           spec.kind == ValueKind::kTensor && !spec.is_optional && spec.type != DataType::kString;
  };
  if (std::ranges::count_if(inputs, is_mask) != 1) return std::nullopt;
  PaddedInputs found{static_cast<size_t>(std::ranges::find_if(inputs, is_mask) - inputs.begin())};
  const std::vector<Dimension> mask = inputs[found.mask].shape.value_or(std::vector<Dimension>());
  const std::string& mask_name = inputs[found.mask].name;
  const bool is_usual_mask = mask_name == "attention_mask" || mask_name == "input_mask" || mask_name == "mask";
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<Dimension> shape = inputs[i].shape.value_or(std::vector<Dimension>());
    const auto shares = [&](size_t axis) {
      return axis < shape.size() && shape[axis].size == mask[axis].size && shape[axis].name == mask[axis].name &&
             (shape[axis].size != Dimension::kDynamic || !shape[axis].name.empty());
    };
    // Exporters that make up the names of axes give each input its own.
    constexpr std::array<std::string_view, 5> kUsualNames{"input_ids", "inputs_embeds", "position_ids", "segment_ids",
                                                          "token_type_ids"};
    const auto differs = [&](size_t axis) {
      return shape[axis].size != mask[axis].size && shape[axis].size != Dimension::kDynamic &&
             mask[axis].size != Dimension::kDynamic;
    };
    const bool has_usual_name = is_usual_mask && has_two_axes(inputs[i]) && !differs(0) && !differs(1) &&
                                std::ranges::count(kUsualNames, inputs[i].name) > 0;
    if (i == found.mask || inputs[i].kind != ValueKind::kTensor || inputs[i].is_optional) continue;
    if (has_usual_name || (shares(0) && shares(1))) {
      found.tokens.push_back(i);
    } else if (shares(0)) {
      found.batched.push_back(i);
    }
  }
  return found;
}

bool skip_padding(Graph& graph, const PaddedInputs& inputs, Composites composites, const Logger& logger) {
  const auto may_have_tokens = [](const Edge* output) { return output->info.rank().value_or(3) >= 3; };
  if (!inputs.zeroes_outputs && std::ranges::any_of(graph.outputs(), may_have_tokens)) return false;
  const auto warn = [&](std::string_view why) {
    if (inputs.zeroes_outputs)
      logger.log(Severity::kWarning, format_text("skip_padding saves little or nothing: {}", why));
  };
  Edge* const mask_edge = graph.inputs()[inputs.mask];
  const Tensor mask = example_mask(mask_edge->info);
  const std::optional<Probe> probe = mask.size() > 0 ? probe_with(graph, inputs, mask, composites) : std::nullopt;
  if (!probe) {
    warn(format_text("the model's shapes cannot be followed for a mask of {}", mask.shape()));
    return false;
  }
  const std::vector<Edge*> outputs = graph.outputs();
  const std::vector<Edge*> zeroed =
      inputs.zeroes_outputs ? outputs_with_tokens(graph, *probe, mask_edge) : std::vector<Edge*>();
  const UnreadPadding unread(graph, *probe, mask_edge, mask, zeroed,
                             inputs.zeroes_outputs ? PaddingProof::kExample : PaddingProof::kCertain);
  const auto first_gemm = std::ranges::find_if(graph.nodes(), [&](const Node& node) {
    return multiplies_by_weights(node) && unread.leading_axes(node.output());
  });
  const std::optional<TokenAxes> axes =
      first_gemm == graph.nodes().end() ? std::nullopt : unread.leading_axes(first_gemm->output());
  if (!axes || !unread.is_unread(first_gemm->output(), *axes)) {
    warn(axes && unread.last_obstacle() ? format_text("{} may read padded tokens", describe(*unread.last_obstacle()))
                                        : "no MatMul with weights was found to have a row for each token");
    if (!inputs.zeroes_outputs) return false;
  }
  const bool has_packed = TokenPacker(graph, *probe, unread, inputs).pack_nodes();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::ranges::count(zeroed, outputs[i]) == 0) continue;
    graph.outputs()[i]->info.type = outputs[i]->info.type;
    zero_padding(graph, i, probe->shape(outputs[i])->size(), mask_edge);
  }
  graph.remove_unused();
  return has_packed || !zeroed.empty();
}

}  // namespace ferrule
