#include "ops/standard/attention.h"

#include <array>
#include <limits>

#include "core/data_type.h"
#include "core/limits.h"
#include "ops/input_checks.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

// A mask that is shorter than the keys hides the rest of them.
Edge* mask_as_bias(const AttentionBuilder& build, Edge* keys, Edge* mask) {
  const bool is_boolean = mask->info.type == DataType::kBool;
  Edge* missing = build.op("Sub", {build.size_of(keys, 2), build.size_of(mask, -1)});
  // A mask that is too long is not cropped, so that adding it fails.
  Edge* pads = build.op("Concat", {build.ints({0}), build.op("Max", {missing, build.ints({0})})}, {{"axis", 0}});
  Edge* padded = build.op("Pad", {is_boolean ? mask : build.widened(mask), pads,
                                  is_boolean ? nullptr : build.real(kHidden), build.ints({-1})});
  return is_boolean ? build.op("Where", {padded, build.real(0), build.real(kHidden)}) : padded;
}

enum Input : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

// The queries are the last positions of a KV cache, whether that is a past or the filled part of the keys.
Edge* query_offsets(const AttentionBuilder& build, const Node& node, Edge* queries, Edge* counts) {
  if (node.input(kPastKeys)) return build.size_of(node.input(kPastKeys), 2);
  return counts ? build.op("Sub", {counts, build.size_of(queries, 2)}) : nullptr;
}

std::vector<Edge*> expand_attention(const GraphBuilder& graph, const Node& node) {
  const Attributes& attributes = node.attributes;
  const DataType type = node.input(kQueries)->info.type;
  const AttentionBuilder build(graph, type);
  const int rank = node.input(kQueries)->info.rank().value_or(attributes.has("q_num_heads") ? 3 : 4);
  check(rank == 3 || rank == 4, "the queries must have rank 3 or 4, not {}", rank);
  check((node.input(kPastKeys) == nullptr) == (node.input(kPastValues) == nullptr), "past keys and values go together");
  const auto heads_of = [&](Input input, std::string_view count) {
    return rank == 3 ? build.split_heads(node.input(input), count_attribute(attributes, count)) : node.input(input);
  };
  Edge* queries = heads_of(kQueries, "q_num_heads");
  Edge* keys = build.append(node.input(kPastKeys), heads_of(kKeys, "kv_num_heads"));
  Edge* values = build.append(node.input(kPastValues), heads_of(kValues, "kv_num_heads"));
  Edge* const counts = node.input(kKeyCounts) ? build.cast(node.input(kKeyCounts), DataType::kInt64) : nullptr;
  const SdpaEdges inputs{.queries = queries,
                         .keys = keys,
                         .values = values,
                         .mask = node.input(kMask) ? mask_as_bias(build, keys, node.input(kMask)) : nullptr,
                         .key_counts = counts,
                         .query_offsets = query_offsets(build, node, queries, counts)};
  const auto reach = [&](std::string_view name) {
    const int64_t size = attributes.integer(name, VisibleKeys::kNone);
    check(size >= VisibleKeys::kNone, "attribute '{}' must be -1 or more, not {}", name, size);
    return size;
  };
  const SdpaAttributes settings{.scale = attributes.real("scale", 0),
                                .softcap = attributes.real("softcap", 0),
                                .is_causal = attributes.flag("is_causal"),
                                .left_reach = reach("left_window_size"),
                                .right_reach = reach("right_window_size")};
  const auto merged = [&](Edge* y) { return rank == 3 ? build.merge_heads(y) : y; };
  const int64_t stage = attributes.integer("qk_matmul_output_mode", 0);
  check(stage >= 0 && stage < 4, "attribute 'qk_matmul_output_mode' is out of range: {}", stage);
  const DataType precision = attributes.data_type("softmax_precision", build.score_type());
  const bool returns_scores = node.output(3) && node.output(3)->is_used();
  if (!returns_scores && precision == build.score_type()) return {merged(build.attend(inputs, settings)), keys, values};

  const SdpaSteps steps = decompose_sdpa(build, build.score_type(), build.widened(inputs), settings, precision);
  const std::array stages{steps.products, steps.capped, steps.masked, steps.weights};
  return {merged(build.cast(steps.output, type)), keys, values, build.cast(stages.at(stage), type)};
}

std::vector<Edge*> expand_flex_attention(const GraphBuilder& graph, const Node& node) {
  Edge* queries = node.input(0);
  const DataType type = queries->info.type;
  const AttentionBuilder build(graph, type);
  const auto shared = [&](Edge* x) { return build.share_heads(x, queries); };
  const auto modified = [&](std::string_view attribute, Edge* x) {
    if (!node.attributes.has(attribute)) return x;
    std::vector<Edge*> inputs{x};
    inputs.insert(inputs.end(), node.inputs().end() - static_cast<ptrdiff_t>(node.num_captures), node.inputs().end());
    const std::vector<Edge*> outputs = build.copy_of(node.attributes.graph(attribute), inputs);
    check(outputs.size() == 1, "the graph '{}' must have one output, not {}", attribute, outputs.size());
    return outputs[0];
  };
  Edge* scores = build.scores(queries, shared(node.input(1)), node.attributes.real("scale", 0));
  if (node.attributes.has("softmax_precision"))
    scores = build.cast(scores, node.attributes.data_type("softmax_precision", type));
  Edge* const weights = modified("prob_mod", build.op("Softmax", {modified("score_mod", scores)}));
  return {build.cast(build.op("MatMul", {build.widened(weights), build.widened(shared(node.input(2)))}), type)};
}

}  // namespace

Edge* repeat_heads(const GraphBuilder& build, Edge* x, int64_t heads, int64_t times) {
  const Shape shape{checked_multiply(heads, times)};
  require_within(build.graph().limits, DataType::kInt64, shape);
  Tensor indices = Tensor::empty(DataType::kInt64, shape);
  for (int64_t i = 0; i < indices.size(); ++i) indices.mutable_values<int64_t>()[i] = i / times;
  return build.op("Gather", {x, build.constant(indices)}, {{"axis", 1}});
}

AttentionBuilder::AttentionBuilder(const GraphBuilder& build, DataType type)
    : GraphBuilder(build), type_(type), wide_(is_narrow_float(type) ? DataType::kFloat32 : type) {
  check(is_float(type), "attention needs floating-point inputs, not {}", type);
}

Edge* AttentionBuilder::size_of(Edge* x, int64_t axis) const { return op("Gather", {op("Shape", {x}), ints({axis})}); }

Edge* AttentionBuilder::positions(Edge* x, int64_t axis) const {
  return op("Range", {scalar(DataType::kInt64, 0), op("Squeeze", {size_of(x, axis)}), scalar(DataType::kInt64, 1)});
}

Edge* AttentionBuilder::split_heads(Edge* x, int64_t heads) const {
  Edge* shape = op("Concat", {ints({0, 0, heads}), op("Div", {size_of(x, 2), ints({heads})})}, {{"axis", 0}});
  return op("Transpose", {op("Reshape", {x, shape})}, {{"perm", Shape{0, 2, 1, 3}}});
}

Edge* AttentionBuilder::merge_heads(Edge* x) const {
  Edge* shape = op("Concat", {ints({0, 0}), op("Mul", {size_of(x, 1), size_of(x, 3)})}, {{"axis", 0}});
  return op("Reshape", {op("Transpose", {x}, {{"perm", Shape{0, 2, 1, 3}}}), shape});
}

Edge* AttentionBuilder::append(Edge* past, Edge* x) const { return past ? op("Concat", {past, x}, {{"axis", 2}}) : x; }

Edge* AttentionBuilder::share_heads(Edge* x, Edge* queries) const {
  const Dim heads = queries->info.dim(1);
  const Dim own = x->info.dim(1);
  if (own == heads) return x;
  if (own.is_constant() && heads.is_constant() && own.value() > 0 && heads.value() % own.value() == 0)
    return repeat_heads(*this, x, own.value(), heads.value() / own.value());
  Edge* sharing = op("Div", {size_of(queries, 1), size_of(x, 1)});
  return op("Gather", {x, op("Div", {positions(queries, 1), sharing})}, {{"axis", 1}});
}

Edge* AttentionBuilder::scores(Edge* queries, Edge* keys, float scale) const {
  Edge* products = op("MatMul", {widened(queries), op("Transpose", {widened(keys)}, {{"perm", Shape{0, 1, 3, 2}}})});
  if (scale != 0) return op("Mul", {products, real(scale)});
  return op("Div", {products, op("Sqrt", {widened(op("Squeeze", {size_of(queries, 3)}))})});
}

Edge* AttentionBuilder::keys_before(Edge* keys, Edge* limits) const {
  return op("Less", {positions(keys, 2), for_each_entry(limits)});
}

Edge* AttentionBuilder::for_each_entry(Edge* numbers) const {
  return op("Unsqueeze", {cast(numbers, DataType::kInt64), ints({1, 2, 3})});
}

SdpaEdges AttentionBuilder::widened(SdpaEdges inputs) const {
  for (Edge** input : {&inputs.queries, &inputs.keys, &inputs.values, &inputs.bias, &inputs.mask, &inputs.sinks})
    *input = widened(*input);
  return inputs;
}

Edge* AttentionBuilder::attend(const SdpaEdges& inputs, const SdpaAttributes& attributes) const {
  return cast(build_sdpa(*this, widened(inputs), attributes), type_);
}

SdpaSteps AttentionBuilder::attend_in_steps(const SdpaEdges& inputs, const SdpaAttributes& attributes) const {
  return decompose_sdpa(*this, wide_, widened(inputs), attributes, wide_);
}

void add_attention_ops(Registry& registry) {
  registry.add({.name = "Attention",
                .inputs = {3, 7},
                .outputs = {1, 4},
                .attributes =
                    "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
                    "scale softcap softmax_precision",
                .expand = expand_attention});
  registry.add({.domain = "ai.onnx.preview",
                .name = "FlexAttention",
                .inputs = 3,
                .attributes = "prob_mod scale score_mod softmax_precision",
                .expand = expand_flex_attention});
}

}  // namespace ferrule
