// The layers of language models that generate a token at a time.
#include <algorithm>

#include "core/limits.h"
#include "ops/contrib/families.h"
#include "ops/input_checks.h"
#include "ops/standard/attention.h"

namespace ferrule {
namespace {

constexpr DataType kIndex = DataType::kInt64;

// Twice the width of a table of cosines.
int64_t rotated_features(const Edge* cosines) {
  const Dim pairs = cosines->info.dim(-1);
  refuse_if(!pairs.is_constant(), "a table of cosines whose width is not known when the model is loaded");
  return 2 * pairs.value();
}

// Rotates the node's first input. If that does not say how many heads it has, each has `head_size` features.
Edge* rotate_heads(const AttentionBuilder& build, const Node& node, int64_t features, int64_t head_size, Edge* cosines,
                   Edge* sines, Edge* positions) {
  Edge* const x = node.input(0);
  const int64_t heads = node.attributes.integer("num_heads", 0);
  const auto rotated = [&](Edge* input) {
    return build.op("RotaryEmbedding", {input, cosines, sines, positions},
                    {{"interleaved", node.attributes.integer("interleaved", 0)},
                     {"num_heads", heads},
                     {"rotary_embedding_dim", features}});
  };
  if (heads > 0 || required_rank(x, "the input") == 4) return rotated(x);
  Edge* const split = build.op("Reshape", {x, build.ints({0, 0, -1, head_size})});
  return build.merge_heads(rotated(build.op("Transpose", {split}, {{"perm", Shape{0, 2, 1, 3}}})));
}

// The attribute 'scale' has no effect in ONNX Runtime either.
std::vector<Edge*> expand_rotary_embedding(const GraphBuilder& graph, const Node& node) {
  enum Input : uint8_t { kInput, kPositions, kCosines, kSines };
  const Attributes& attributes = node.attributes;
  refuse_if(attributes.flag("is_packed_batching"), "packed batching");
  const AttentionBuilder build(graph, node.input(kInput)->info.type);
  Edge* const x = node.input(kInput);
  Edge* positions = node.input(kPositions);
  if (required_rank(positions, "the positions") < 2) {
    Edge* const shape = build.op("Concat", {build.size_of(x, 0), build.size_of(x, -2)}, {{"axis", 0}});
    positions = build.op("Expand", {build.op("Add", {build.positions(x, -2), positions}), shape});
  }
  const int64_t width = rotated_features(node.input(kCosines));
  const int64_t stated = attributes.integer("rotary_embedding_dim", 0);
  check(stated >= 0 && stated <= width && stated % 2 == 0, "cannot rotate {} features with tables for {}", stated,
        width);
  const int64_t features = stated > 0 ? stated : width;
  // ONNX Runtime reads a wider table as if its rows were no longer than they need be.
  const auto table = [&](Input input) {
    if (features == width) return node.input(input);
    Edge* const count = build.op("Mul", {build.size_of(node.input(input), 0), build.ints({features / 2})});
    Edge* const flat = build.op("Reshape", {node.input(input), build.ints({-1})});
    return build.op("Reshape", {build.op("Slice", {flat, build.ints({0}), count}), build.ints({-1, features / 2})});
  };
  return {rotate_heads(build, node, features, width, table(kCosines), table(kSines), positions)};
}

// Which of the three positions of a token, in time, height and width, turns each pair of features.
Tensor position_of_each_pair(const Attributes& attributes, int64_t pairs) {
  const Shape sections(attributes.integers("mrope_section"));
  check(sections.size() == 3 &&
            std::ranges::all_of(sections, [&](int64_t size) { return size >= 0 && size <= pairs; }) &&
            sections[0] + sections[1] + sections[2] == pairs,
        "attribute 'mrope_section' must be three sizes that add up to {}, not {}", pairs, sections);
  const bool alternates = attributes.flag("mrope_layout");
  Tensor choices = Tensor::empty(kIndex, {pairs});
  for (int64_t i = 0; int64_t& choice : choices.mutable_values<int64_t>()) {
    choice = alternates                      ? (i / 3 < sections[i % 3] ? i % 3 : 0)
             : i < sections[0]               ? 0
             : i < sections[0] + sections[1] ? 1
                                             : 2;
    ++i;
  }
  return choices;
}

std::vector<Edge*> expand_multimodal_rotary_embedding(const GraphBuilder& graph, const Node& node) {
  enum Input : uint8_t { kInput, kPositions, kCosines, kSines };
  const Attributes& attributes = node.attributes;
  refuse_if(attributes.flag("is_packed_batching"), "packed batching");
  const DataType type = node.input(kInput)->info.type;
  const AttentionBuilder build(graph, type);
  const int64_t features = rotated_features(node.input(kCosines));
  const int64_t stated = attributes.integer("rotary_embedding_dim", 0);
  check(stated == 0 || stated == features, "cannot rotate {} features with tables for {}", stated, features);
  require_within(build.graph().limits, kIndex, Shape{features / 2});
  Edge* const by_token = build.op("Transpose", {node.input(kPositions)}, {{"perm", Shape{1, 2, 0}}});
  Edge* const rows =
      build.op("Gather", {by_token, build.constant(position_of_each_pair(attributes, features / 2))}, {{"axis", 2}});
  const auto table = [&](Input input) {
    Edge* const picked = build.op("GatherElements", {node.input(input), build.op("Flatten", {rows}, {{"axis", 2}})});
    return build.op("Mul", {build.reshape_like(picked, rows), build.scalar(type, attributes.real("scale", 1))});
  };
  return {rotate_heads(build, node, features, features, table(kCosines), table(kSines), nullptr)};
}

class GroupQueryAttention {
 public:
  GroupQueryAttention(const GraphBuilder& graph, const Node& node)
      : node_(node),
        build_(graph, node.input(kQueries)->info.type),
        heads_(count_attribute(node.attributes, "num_heads")),
        shared_heads_(count_attribute(node.attributes, "kv_num_heads")) {
    divide_evenly(heads_, shared_heads_, "the number of heads");
    check(node.input(kLastKeys) && node.input(kTotalLength), "the lengths of the sequences are missing");
    check(!node.input(kKeys) == !node.input(kValues) && !node.input(kPastKeys) == !node.input(kPastValues),
          "keys and values go together");
    refuse_if(node.input(kKeyScale) || node.input(kValueScale), "a quantized cache");
    refuse_if(window() >= 0 && !node.attributes.flag("causal", true), "a window in attention that is not causal");
    check(!evicts() || (window() > 0 && node.input(kPastKeys)), "'sliding_window_cache' needs a window and a past");
    refuse_if(evicts() && node.attributes.flag("qk_output"), "returning the scores with 'sliding_window_cache'");
    total_ = build_.op("Reshape", {build_.cast(node.input(kTotalLength), kIndex), build_.ints({1})});
    // A prompt that is padded on the right has fewer keys than queries, and starts at 0.
    Edge* const last_keys = build_.op("Reshape", {build_.cast(node.input(kLastKeys), kIndex), build_.ints({-1})});
    counts_ = build_.op("Add", {last_keys, build_.ints({1})});
    starts_ =
        build_.op("Max", {build_.op("Sub", {counts_, build_.size_of(node.input(kQueries), 1)}), build_.ints({0})});
    if (evicts()) evicted_before_ = evicted(starts_);
    positions_ = build_.op(
        "Add", {build_.op("Unsqueeze", {starts_, build_.ints({1})}), build_.positions(node.input(kQueries), 1)});
  }

  std::vector<Edge*> expand() const {
    const std::vector<Edge*> parts = split_inputs();
    Edge* const queries = rotated(normalized(parts[kQueries], kQueryNorm));
    const Cache keys = cached(node_.input(kPastKeys), rotated(normalized(parts[kKeys], kKeyNorm)));
    const Cache values = cached(node_.input(kPastValues), parts[kValues]);
    const Attributes& attributes = node_.attributes;
    const SdpaEdges inputs{.queries = queries,
                           .keys = keys.attended,
                           .values = values.attended,
                           .bias = bias_for(keys.attended),
                           .key_counts = in_cache(counts_),
                           .query_offsets = in_cache(starts_),
                           .sinks = sinks()};
    const SdpaAttributes settings{.scale = attributes.real("scale", 0),
                                  .softcap = attributes.real("softcap", 0),
                                  .is_causal = attributes.flag("causal", true),
                                  .window = window()};
    const auto [by_head, scores] = attend(inputs, settings);
    Edge* const mixed = build_.op("Transpose", {by_head}, {{"perm", Shape{0, 2, 1, 3}}});
    Edge* const x = node_.input(kQueries);
    Edge* const width = build_.op("Mul", {build_.size_of(queries, 3), build_.ints({heads_})});
    Edge* const shape = build_.op("Concat", {build_.size_of(x, 0), build_.size_of(x, 1), width}, {{"axis", 0}});
    return {build_.op("Reshape", {mixed, shape}), keys.present, values.present, scores};
  }

 private:
  enum Input : uint8_t {
    kQueries,
    kKeys,
    kValues,
    kPastKeys,
    kPastValues,
    kLastKeys,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kScoreBias,
    kSink,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm
  };

  struct Cache {
    Edge* attended;
    Edge* present;
  };

  // The result, and the scores if they are asked for. Those of hidden keys are 0, before the softmax too.
  std::pair<Edge*, Edge*> attend(const SdpaEdges& inputs, const SdpaAttributes& settings) const {
    enum Scores : uint8_t { kNone, kBeforeSoftmax, kAfterSoftmax };
    const int64_t wanted = node_.attributes.integer("qk_output", kNone);
    check(wanted >= kNone && wanted <= kAfterSoftmax, "attribute 'qk_output' must be 0, 1 or 2, not {}", wanted);
    if (wanted == kNone) return {build_.attend(inputs, settings), nullptr};
    const SdpaSteps steps = build_.attend_in_steps(inputs, settings);
    Edge* const scores = wanted == kAfterSoftmax
                             ? steps.weights
                             : build_.op("Where", {build_.op("IsInf", {steps.masked}, {{"detect_positive", 0}}),
                                                   build_.real(0), steps.masked});
    return {build_.narrowed(steps.output), build_.narrowed(scores)};
  }

  // The bias has a column for each position, evicted or not.
  Edge* bias_for(Edge* keys) const {
    Edge* const bias = node_.input(kScoreBias);
    if (!bias || !evicts()) return bias ? filled_part(bias, 3) : nullptr;
    Edge* const one = build_.ints({1});
    Edge* const columns =
        build_.op("Min", {build_.op("Add", {build_.for_each_entry(evicted_before_), build_.positions(keys, 2)}),
                          build_.op("Sub", {build_.size_of(bias, 3), one})});
    Edge* const rows = build_.op(
        "Concat", {build_.size_of(keys, 0), build_.size_of(bias, 1), build_.size_of(bias, 2), one}, {{"axis", 0}});
    return build_.op("GatherElements", {build_.op("Expand", {bias, rows}), build_.op("Expand", {columns, rows})},
                     {{"axis", 3}});
  }

  std::vector<Edge*> split_inputs() const {
    if (node_.input(kKeys)) {
      return {build_.split_heads(node_.input(kQueries), heads_), build_.split_heads(node_.input(kKeys), shared_heads_),
              build_.split_heads(node_.input(kValues), shared_heads_)};
    }
    Edge* const all = build_.split_heads(node_.input(kQueries), heads_ + 2 * shared_heads_);
    return build_.node({.op_type = "Split", .attributes = {{"axis", 1}}},
                       {all, build_.ints({heads_, shared_heads_, shared_heads_})}, 3);
  }

  Edge* normalized(Edge* x, Input scale) const {
    if (!node_.input(scale)) return x;
    return build_.op("RMSNormalization", {x, node_.input(scale)},
                     {{"epsilon", node_.attributes.real("qk_norm_epsilon", 1e-6F)}});
  }

  // Of the positions of a prompt, the operator reads only the very first.
  Edge* given_positions() const {
    Edge* const given = node_.input(kPositions);
    Edge* const first = build_.op("Slice", {given, build_.ints({0, 0}), build_.ints({1, 1})});
    Edge* const is_prompt = build_.op("Equal", {total_, build_.size_of(node_.input(kQueries), 1)});
    return build_.op("Where", {is_prompt, build_.op("Add", {first, positions_}), given});
  }

  Edge* rotated(Edge* x) const {
    if (!node_.attributes.flag("do_rotary")) return x;
    check(node_.input(kCosines) && node_.input(kSines), "the tables of the rotary embedding are missing");
    Edge* const positions = node_.input(kPositions) ? given_positions() : positions_;
    return build_.op("RotaryEmbedding", {x, node_.input(kCosines), node_.input(kSines), positions},
                     {{"interleaved", node_.attributes.integer("rotary_interleaved", 0)},
                      {"rotary_embedding_dim", rotated_features(node_.input(kCosines))}});
  }

  // A past that has room for the new positions keeps its size, and may then be updated in place.
  Cache cached(Edge* past, Edge* x) const {
    if (evicts()) return cached_in_window(past, x);
    Edge* const before = past ? past : x;
    Edge* const missing = build_.op("Max", {build_.op("Sub", {total_, build_.size_of(before, 2)}), build_.ints({0})});
    Edge* const present = build_.op("TensorScatter", {lengthened(before, missing), x, starts_}, {{"axis", 2}});
    return {filled_part(present, 2), present};
  }

  // The new positions go after those that the past holds. The present then drops the oldest, as far as it must.
  Cache cached_in_window(Edge* past, Edge* x) const {
    Edge* const room = build_.op("Add", {capacity(), build_.size_of(x, 2)});
    Edge* const padded = lengthened(past, build_.op("Sub", {room, build_.size_of(past, 2)}));
    Edge* const all = build_.op("TensorScatter", {padded, x, in_cache(starts_)}, {{"axis", 2}});
    Edge* const dropped = build_.op("Reshape", {in_cache(evicted(counts_)), build_.ints({-1, 1, 1, 1})});
    Edge* const kept = build_.op("Slice", {build_.positions(all, 2), build_.ints({0}), capacity()});
    Edge* const rows = build_.op("Min", {build_.op("Add", {dropped, build_.op("Unsqueeze", {kept, build_.ints({1})})}),
                                         build_.op("Sub", {room, build_.ints({1})})});
    Edge* const by_head = build_.op("Expand", {rows, build_.ints({1, shared_heads_, 1, 1})});
    return {all, build_.op("GatherND", {all, by_head}, {{"batch_dims", 2}})};
  }

  bool evicts() const { return node_.attributes.flag("sliding_window_cache"); }

  // A past that is too short for the window, as an empty one is, grows to it.
  Edge* capacity() const {
    return build_.op("Max", {build_.size_of(node_.input(kPastKeys), 2), build_.ints({window()})});
  }

  // How many of the first `count` positions have left the cache. All that the window can spare go at once.
  Edge* evicted(Edge* count) const {
    Edge* const at_once = build_.op("Sub", {capacity(), build_.ints({window() - 1})});
    Edge* const spare = build_.op("Max", {build_.op("Sub", {count, build_.ints({window()})}), build_.ints({0})});
    return build_.op("Mul", {build_.op("Div", {spare, at_once}), at_once});
  }

  // A position of each sequence, counted from the first row of its past.
  Edge* in_cache(Edge* position) const {
    return evicted_before_ ? build_.op("Sub", {position, evicted_before_}) : position;
  }

  Edge* lengthened(Edge* cache, Edge* rows) const {
    return build_.op("Pad",
                     {cache, build_.op("Concat", {build_.ints({0}), rows}, {{"axis", 0}}), nullptr, build_.ints({2})});
  }

  Edge* filled_part(Edge* x, int64_t axis) const {
    return build_.op("Slice", {x, build_.ints({0}), total_, build_.ints({axis})});
  }

  int64_t window() const { return std::max(node_.attributes.integer("local_window_size", -1), VisibleKeys::kNone); }

  Edge* sinks() const {
    if (node_.input(kSink)) return build_.op("Reshape", {node_.input(kSink), build_.ints({-1})});
    if (node_.attributes.integer("smooth_softmax", 0) != 1) return nullptr;
    return build_.constant(Tensor::zeros(build_.score_type(), {1}));
  }

  const Node& node_;
  AttentionBuilder build_;
  int64_t heads_;
  int64_t shared_heads_;
  Edge* total_;                     // [1]
  Edge* counts_;                    // [batch]
  Edge* starts_;                    // [batch]
  Edge* positions_;                 // [batch, queries]
  Edge* evicted_before_ = nullptr;  // [batch], if the cache evicts.
};

}  // namespace

void add_contrib_decoder_ops(Registry& registry) {
  add_expansion(registry, "MRotaryEmbedding", 4, expand_multimodal_rotary_embedding,
                "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim scale");
  add_expansion(registry, "GroupQueryAttention", {1, 16},
                [](const GraphBuilder& build, const Node& node) { return GroupQueryAttention(build, node).expand(); },
                "causal do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon qk_output "
                "rotary_interleaved scale sliding_window_cache smooth_softmax softcap",
                {1, 4});
  add_expansion(registry, "RotaryEmbedding", 4, expand_rotary_embedding,
                "interleaved is_packed_batching num_heads rotary_embedding_dim scale");
}

}  // namespace ferrule
