// The attention and normalization layers of optimized transformers.
#include <array>
#include <cfloat>

#include "ops/contrib/families.h"
#include "ops/input_checks.h"
#include "ops/standard/attention.h"

namespace ferrule {
namespace {

Edge* index(const GraphBuilder& build, int64_t value) { return build.constant(Tensor::scalar(value)); }

// Which keys a mask lets through. It lists the ends of the sequences and perhaps then their starts, or it is 0 for each
// hidden key, of all queries or of each. One of rank 4 has a row and a column for every position that there may be.
Edge* visible_keys(const AttentionBuilder& build, Edge* queries, Edge* keys, Edge* mask) {
  const int rank = required_rank(mask, "the mask");
  check(rank >= 1 && rank <= 4, "the mask cannot have rank {}", rank);
  if (rank == 4) {
    Edge* const end = build.size_of(keys, 2);
    Edge* const rows =
        build.op("Slice", {mask, build.op("Sub", {end, build.size_of(queries, 2)}), end, build.ints({2})});
    return build.op("Greater", {build.op("Slice", {rows, build.ints({0}), end, build.ints({3})}),
                                build.scalar(mask->info.type, 0)});
  }
  if (rank > 1) {
    Edge* axes = build.ints(rank == 2 ? Shape{1, 2} : Shape{1});
    return build.op("Greater", {build.op("Unsqueeze", {mask, axes}), build.scalar(mask->info.type, 0)});
  }
  Edge* batch = build.size_of(keys, 0);
  const DataType type = mask->info.type;
  // A third form follows the ends with 2 * batch + 2 offsets, which only kernels for packed tokens read.
  Edge* twice = build.op("Add", {batch, batch});
  Edge* has_offsets =
      build.op("Equal", {build.size_of(mask, 0), build.op("Add", {twice, build.op("Add", {batch, build.ints({2})})})});
  mask = build.op("Slice", {mask, build.ints({0}), build.op("Where", {has_offsets, batch, build.size_of(mask, 0)})});
  Edge* absent = build.op("Sub", {twice, build.size_of(mask, 0)});
  Edge* zeros = build.op("ConstantOfShape", {absent}, {{"value", Tensor::zeros(type, {1})}});
  const std::vector<Edge*> bounds = build.node({.op_type = "Split", .attributes = {{"num_outputs", 2}}},
                                               {build.op("Concat", {mask, zeros}, {{"axis", 0}})}, 2);
  return build.op("And", {build.keys_before(keys, bounds[0]), build.op("Not", {build.keys_before(keys, bounds[1])})});
}

// The keys or the values so far.
struct History {
  // If `length` is given, the past is a buffer of which so much is filled, and the present is that buffer again.
  History(const AttentionBuilder& build, Edge* past, Edge* length, Edge* x) {
    if (!past || !length) {
      attended = present = build.append(past, x);
      past_length = past ? build.size_of(past, 2) : nullptr;
      return;
    }
    past_length = build.reshape(build.cast(length, DataType::kInt64), {1});
    present =
        build.op("TensorScatter", {past, x, build.op("Expand", {past_length, build.size_of(x, 0)})}, {{"axis", 2}});
    attended = build.op(
        "Slice", {present, build.ints({0}), build.op("Add", {past_length, build.size_of(x, 2)}), build.ints({2})});
  }

  Edge* attended;
  Edge* present;
  Edge* past_length;  // [1]. It may be null.
};

struct Attended {
  Edge* output;
  Edge* scores;  // Before the softmax. Null unless they are wanted.
};

Attended attend(const AttentionBuilder& build, const Node& node, Edge* queries, const History& keys,
                const History& values, Edge* mask, Edge* bias) {
  const Attributes& attributes = node.attributes;
  if (mask) {
    Edge* const penalty = build.real(attributes.real("mask_filter_value", -10000));
    mask = build.op("Where", {visible_keys(build, queries, keys.attended, mask), build.real(0), penalty});
  }
  const SdpaEdges inputs{.queries = queries,
                         .keys = keys.attended,
                         .values = values.attended,
                         .bias = bias,
                         .mask = mask,
                         .query_offsets = keys.past_length};
  const SdpaAttributes settings{.scale = attributes.real("scale", 0),
                                .is_causal = attributes.flag("unidirectional"),
                                .last_query_sees_all = attributes.flag("unidirectional")};
  if (!node.output(3) || !node.output(3)->is_used())
    return {build.merge_heads(build.attend(inputs, settings)), nullptr};
  const SdpaSteps steps = build.attend_in_steps(inputs, settings);
  return {build.merge_heads(build.narrowed(steps.output)),
          build.narrowed(build.op("Max", {steps.masked, build.real(-FLT_MAX)}))};
}

// `projected` has the queries, keys and values side by side. `both_pasts` has the keys and the values stacked.
std::vector<Edge*> attend_to_projection(const AttentionBuilder& build, const Node& node, Edge* projected, Edge* mask,
                                        Edge* both_pasts, Edge* score_bias, Edge* past_length = nullptr) {
  const Attributes& attributes = node.attributes;
  refuse_if(attributes.flag("do_rotary"), "a rotary embedding inside this operator");
  const bool shares_buffer = attributes.flag("past_present_share_buffer");
  check(!shares_buffer || !both_pasts || past_length, "a past that shares its buffer needs its length");
  Operation split{.op_type = "Split", .attributes = {{"axis", 2}}};
  std::vector<Edge*> operands{projected};
  if (attributes.has("qkv_hidden_sizes")) {
    operands.push_back(build.ints(attributes.integers("qkv_hidden_sizes")));
  } else {
    split.attributes.set({"num_outputs", 3});
  }
  std::vector<Edge*> parts = build.node(split, operands, 3);
  for (Edge*& part : parts) part = build.split_heads(part, count_attribute(attributes, "num_heads"));
  const auto past = [&](int64_t which) {
    return both_pasts ? build.op("Gather", {both_pasts, index(build, which)}) : nullptr;
  };
  const History keys(build, past(0), shares_buffer ? past_length : nullptr, parts[1]);
  const History values(build, past(1), shares_buffer ? past_length : nullptr, parts[2]);
  Edge* y = attend(build, node, parts[0], keys, values, mask, score_bias).output;
  // Keys and values of different sizes cannot be stacked, which is no fault unless the result is wanted.
  if (node.output(1) == nullptr || !node.output(1)->is_used()) return {y};
  const auto layer = [&](Edge* x) { return build.op("Unsqueeze", {x, build.ints({0})}); };
  return {y, build.op("Concat", {layer(keys.present), layer(values.present)}, {{"axis", 0}})};
}

std::vector<Edge*> expand_attention(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kInput, kWeights, kBias, kMask, kPast, kScoreBias, kPastLength };
  Edge* const projected =
      add_optional(build, build.op("MatMul", {node.input(kInput), node.input(kWeights)}), node.input(kBias));
  return attend_to_projection({build, node.input(kInput)->info.type}, node, projected, node.input(kMask),
                              node.input(kPast), node.input(kScoreBias), node.input(kPastLength));
}

std::vector<Edge*> expand_quantized_attention(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kInput, kWeights, kBias, kInputScale, kWeightScale, kMask, kInputZero, kWeightZero, kPast };
  const DataType type = node.input(kBias)->info.type;
  Edge* const sums = build.op(
      "MatMulInteger", {node.input(kInput), node.input(kWeights), node.input(kInputZero), node.input(kWeightZero)});
  Edge* const scaled =
      build.op("Mul", {build.cast(sums, type), build.op("Mul", {node.input(kInputScale), node.input(kWeightScale)})});
  return attend_to_projection({build, type}, node, build.op("Add", {scaled, node.input(kBias)}), node.input(kMask),
                              node.input(kPast), nullptr);
}

std::vector<Edge*> expand_multi_head_attention(const GraphBuilder& graph, const Node& node) {
  enum Input : uint8_t {
    kQueries,
    kKeys,
    kValues,
    kBias,
    kMask,
    kScoreBias,
    kPastKeys,
    kPastValues,
    kPastLength,
    kIndirection
  };
  refuse_if(node.input(kIndirection), "a cache that beams share");
  const AttentionBuilder build(graph, node.input(kQueries)->info.type);
  // Packed inputs are [batch, sequence, heads, parts, head size]. The first that is given holds those that are not.
  const int holder = !node.input(kKeys) ? kQueries : !node.input(kValues) ? kKeys : kValues + 1;
  check(holder > kValues || required_rank(node.input(holder), "a packed input") == 5,
        "an input that holds those after it must have rank 5");
  const auto unpacked = [&](Input input) {
    if (input < holder) return node.input(input);
    return build.reshape(build.op("Gather", {node.input(holder), index(build, input - holder)}, {{"axis", 3}}),
                         {0, 0, -1});
  };
  // Keys and values that are split into heads already have had their biases added.
  const bool is_split = holder > kValues && required_rank(node.input(kKeys), "the keys") == 4;
  Edge* width = build.size_of(unpacked(kQueries), 2);
  const std::array bias_bounds{build.ints({0}), width, build.op("Add", {width, width}), build.ints({INT64_MAX})};
  const auto heads_of = [&](Input input) {
    if (is_split && input != kQueries) return node.input(input);
    Edge* bias = node.input(kBias) ? build.op("Slice", {node.input(kBias), bias_bounds[input], bias_bounds[input + 1]})
                                   : nullptr;
    return build.split_heads(add_optional(build, unpacked(input), bias), count_attribute(node.attributes, "num_heads"));
  };
  const History keys(build, node.input(kPastKeys), node.input(kPastLength), heads_of(kKeys));
  const History values(build, node.input(kPastValues), node.input(kPastLength), heads_of(kValues));
  const Attended result =
      attend(build, node, heads_of(kQueries), keys, values, node.input(kMask), node.input(kScoreBias));
  return {result.output, keys.present, values.present, result.scores};
}

Attributes epsilon_of(const Node& node) { return {{"epsilon", node.attributes.real("epsilon", 1e-12F)}}; }

// The attribute 'mask_index_type' only says whether there is a mask. The quantized form has scales and then zero points
// in place of the positions. Its tables stay bytes, and only the rows that are looked up are dequantized.
template <bool kQuantized>
std::vector<Edge*> expand_embed_layer_normalization(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kScale, kBias, kMask, kPositionIds };
  constexpr size_t kToScale = kPositionIds - kWords;
  constexpr size_t kToZero = kToScale + kMask - kWords;
  const auto as_floats = [&](Input input, Edge* values) {
    return kQuantized && values ? build.op("DequantizeLinear", {values, required_input(node, input + kToScale),
                                                                node.input(input + kToZero)})
                                : values;
  };
  const auto look_up = [&](Input table, Edge* rows) {
    return as_floats(table, build.op("Gather", {required_input(node, table), rows}));
  };
  Edge* shape = build.op("Shape", {node.input(kIds)});
  Edge* positions = kQuantized ? nullptr : node.input(kPositionIds);
  if (positions == nullptr)
    positions = build.op("Range", {index(build, 0), build.op("Gather", {shape, index(build, 1)}), index(build, 1)});
  Edge* sum = build.op("Add", {look_up(kWords, node.input(kIds)), look_up(kPositions, positions)});
  if (node.input(kSegmentIds)) sum = build.op("Add", {sum, look_up(kSegments, node.input(kSegmentIds))});
  Edge* mask = node.input(kMask) ? node.input(kMask) : build.op("Expand", {build.scalar(DataType::kInt32, 0), shape});
  return {build.op("LayerNormalization",
                   {sum, as_floats(kScale, required_input(node, kScale)), as_floats(kBias, node.input(kBias))},
                   epsilon_of(node)),
          build.op("ReduceSum", {mask, build.ints({1})}, {{"keepdims", 0}}), sum};
}

std::vector<Edge*> expand_skip_layer_normalization(const GraphBuilder& build, const Node& node) {
  Edge* sum = build.op("Add", {add_optional(build, node.input(0), node.input(4)), node.input(1)});
  std::vector<Edge*> outputs = build.node({.op_type = "LayerNormalization", .attributes = epsilon_of(node)},
                                          {sum, node.input(2), node.input(3)}, 3);
  outputs.push_back(sum);
  return outputs;
}

std::vector<Edge*> expand_skip_simplified_normalization(const GraphBuilder& build, const Node& node) {
  Edge* sum = build.op("Add", {add_optional(build, node.input(0), node.input(3)), node.input(1)});
  return {build.op("RMSNormalization", {sum, node.input(2)}, epsilon_of(node)), nullptr, nullptr, sum};
}

std::vector<Edge*> expand_simplified_normalization(const GraphBuilder& build, const Node& node) {
  return {build.op("RMSNormalization", node.inputs(), node.attributes)};
}

}  // namespace

void add_contrib_transformer_ops(Registry& registry) {
  add_expansion(registry, "Attention", {2, 7}, expand_attention,
                "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
                "rotary_embedding_dim scale unidirectional",
                {1, 2});
  add_expansion(registry, "EmbedLayerNormalization", {1, 9}, expand_embed_layer_normalization<false>,
                "epsilon mask_index_type", {1, 3});
  add_expansion(registry, "QAttention", {5, 9}, expand_quantized_attention,
                "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional", {1, 2});
  add_expansion(registry, "QEmbedLayerNormalization", {1, 18}, expand_embed_layer_normalization<true>, "epsilon",
                {1, 2});
  add_expansion(registry, "MultiHeadAttention", {1, 10}, expand_multi_head_attention,
                "mask_filter_value num_heads scale unidirectional", {1, 4});
  add_expansion(registry, "SkipLayerNormalization", {3, 5}, expand_skip_layer_normalization, "epsilon", {1, 4});
  add_expansion(registry, "SkipSimplifiedLayerNormalization", {3, 4}, expand_skip_simplified_normalization, "epsilon",
                {1, 4});
  registry.add({.name = "SimplifiedLayerNormalization",
                .inputs = 2,
                .outputs = {1, 2},
                .attributes = "axis epsilon stash_type",
                .expand = expand_simplified_normalization});
}

}  // namespace ferrule
