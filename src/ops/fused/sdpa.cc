#include "ops/fused/sdpa.h"

#include <cmath>
#include <limits>

#include "ops/contrib/families.h"
#include "ops/fused/fused.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/attention.h"

namespace ferrule {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

void sdpa_rule(ShapeContext& context) {
  using enum SdpaEdges::Position;
  require_common_type(context, kFloats, {kKeys, kValues, kBias, kMask, kSinks});
  require_type(context, kKeyCounts, {DataType::kInt64});
  require_type(context, kQueryOffsets, {DataType::kInt64});
  const Dims& queries = context.shape(kQueries, 4);
  const Dims& keys = context.shape(kKeys, 4);
  const Dims& values = context.shape(kValues, 4);
  context.set_shape(0, {queries[0], queries[1], queries[2], values[3]});
  check(!differs(queries[3], keys[3]), "the queries {} and the keys {} differ in their head size", queries, keys);
  check(!differs(keys[2], values[2]), "the keys {} and the values {} differ in their length", keys, values);
  for (const Dims* shared : {&keys, &values}) {
    const Dim heads = (*shared)[1];
    check(!differs((*shared)[0], queries[0]) || (*shared)[0] == 1, "{} and the queries {} differ in their batch size",
          *shared, queries);
    check(!heads.is_constant() || !queries[1].is_constant() ||
              (heads.value() > 0 ? queries[1].value() % heads.value() : queries[1].value()) == 0,
          "the {} heads of the queries cannot share {} heads of keys or values evenly", queries[1], heads);
  }
  const Dims scores{queries[0], queries[1], queries[2], keys[2]};
  require_broadcasts_to(context, kBias, scores, "the bias");
  require_broadcasts_to(context, kMask, scores, "the mask");
  require_broadcasts_to(context, kKeyCounts, {queries[0]}, "the lengths of the sequences");
  require_broadcasts_to(context, kQueryOffsets, {queries[0]}, "the lengths of the sequences");
  require_broadcasts_to(context, kSinks, {queries[1]}, "the sinks");
}

// Of a vector that may have one element for all.
template <class T>
T element_or(const Tensor* vector, int64_t index, T fallback) {
  return vector ? vector->values<T>()[vector->size() == 1 ? 0 : index] : fallback;
}

void sdpa_kernel(KernelContext& context) {
  const auto in = SdpaInputs<const Tensor*>::from([&](size_t index) { return context.optional_input(index); });
  const auto& attributes = context.prepared<SdpaAttributes>();
  const int64_t heads = in.queries->dim(1);
  const int64_t queries = in.queries->dim(2);
  const int64_t keys = in.keys->dim(2);
  const int64_t depth = in.keys->dim(3);
  const int64_t value_depth = in.values->dim(3);
  const Shape rows{in.queries->dim(0), heads, queries};
  const auto addend_of = [&](const Tensor* x) {
    const Strides strides = x ? broadcast_strides(x->shape(), {rows[0], heads, queries, keys}) : Strides();
    return [x, strides, &rows](int64_t row, int64_t key) -> double {
      return x ? x->values<float>()[offset_at(row, rows, strides) + key * strides[3]] : 0;
    };
  };
  const auto bias_at = addend_of(in.bias);
  const auto mask_at = addend_of(in.mask);
  const WorkerScratch<double> scratch(context, keys);
  for_each_item(context, element_count(rows), keys * depth, [&](int64_t row, int worker) {
    const int64_t query = row % queries;
    const int64_t head = row / queries % heads;
    const int64_t entry = row / queries / heads;
    const auto element = [&](const Tensor* x, int64_t key, int64_t feature) -> double {
      const int64_t matrix = entry % x->dim(0) * x->dim(1) + head / (heads / x->dim(1));
      return x->values<float>()[(matrix * keys + key) * x->dim(3) + feature];
    };
    const VisibleKeys visible = attributes.positions().visible_keys(
        queries, keys, element_or(in.key_counts, entry, keys), element_or<int64_t>(in.query_offsets, entry, 0));
    const std::span<double> scores = scratch[worker];
    const double sink = element_or(in.sinks, head, kHidden);
    double largest = sink;
    bool sees_a_key = false;
    for (int64_t key = visible.begin(0); key < visible.count; ++key) {
      double score = 0;
      for (int64_t i = 0; i < depth; ++i)
        score += in.queries->values<float>()[row * depth + i] * element(in.keys, key, i);
      score *= attributes.scale_for(depth);
      if (attributes.softcap > 0) score = std::tanh(score / attributes.softcap) * attributes.softcap;
      const bool is_visible = key >= visible.begin(query) && key < visible.end(query);
      const double bias = is_visible ? bias_at(row, key) + mask_at(row, key) : kHidden;
      sees_a_key |= bias != kHidden;
      scores[key] = score + bias;
      largest = std::max(largest, scores[key]);
    }
    double total = std::exp(sink - largest);
    for (int64_t key = visible.begin(0); key < visible.count; ++key)
      total += scores[key] = std::exp(scores[key] - largest);
    for (int64_t i = 0; i < value_depth; ++i) {
      double sum = 0;
      for (int64_t key = visible.begin(0); key < visible.count; ++key) sum += scores[key] * element(in.values, key, i);
      context.output().mutable_values<float>()[row * value_depth + i] =
          sees_a_key ? static_cast<float>(sum / total) : 0;
    }
  });
}

// Whether each query may see each key by their positions, or null if all may.
Edge* visible_by_position(const AttentionBuilder& build, const SdpaEdges& inputs, const SdpaAttributes& attributes) {
  if (!inputs.key_counts && !attributes.positions().depends_on_position() && attributes.window == VisibleKeys::kNone)
    return nullptr;
  Edge* const one = build.ints({1});
  Edge* const keys = build.positions(inputs.keys, 2);
  Edge* ends = build.size_of(inputs.keys, 2);
  if (inputs.key_counts) ends = build.op("Min", {ends, build.for_each_entry(inputs.key_counts)});
  Edge* const ordinals = build.op("Unsqueeze", {build.op("Add", {build.positions(inputs.queries, 2), one}), one});
  Edge* const own_ends =
      inputs.query_offsets ? build.op("Add", {ordinals, build.for_each_entry(inputs.query_offsets)}) : ordinals;
  if (attributes.is_causal) {
    Edge* const is_last = build.op("Equal", {ordinals, build.size_of(inputs.queries, 2)});
    ends = build.op("Min",
                    {ends, attributes.last_query_sees_all ? build.op("Where", {is_last, ends, own_ends}) : own_ends});
  }
  Edge* visible = build.op("Less", {keys, ends});
  const auto require_that = [&](std::string_view relation, Edge* later, Edge* earlier, int64_t distance) {
    if (distance == VisibleKeys::kNone) return;
    visible =
        build.op("And", {visible, build.op(relation, {build.op("Sub", {later, earlier}), build.ints({distance})})});
  };
  require_that("LessOrEqual", ends, keys, attributes.window);
  require_that("LessOrEqual", build.op("Sub", {own_ends, one}), keys, attributes.left_reach);
  require_that("Less", keys, own_ends, attributes.right_reach);
  return visible;
}

Edge* softmax_with_sinks(const AttentionBuilder& build, Edge* scores, Edge* sinks) {
  Edge* const rows = build.op("Slice", {build.op("Shape", {scores}), build.ints({0}), build.ints({3})});
  Edge* const column = build.op("Expand", {build.op("Reshape", {sinks, build.ints({-1, 1, 1})}),
                                           build.op("Concat", {rows, build.ints({1})}, {{"axis", 0}})});
  Edge* const weights = build.op("Softmax", {build.op("Concat", {scores, column}, {{"axis", 3}})});
  return build.op("Slice", {weights, build.ints({0}), build.ints({-1}), build.ints({3})});
}

std::vector<Edge*> expand_sdpa(const GraphBuilder& build, const Node& node) {
  const auto inputs = SdpaEdges::from([&](size_t index) { return node.input(index); });
  const DataType type = inputs.queries->info.type;
  return {decompose_sdpa(build, type, inputs, SdpaAttributes::of(node.attributes), type).output};
}

}  // namespace

bool is_sdpa(const Operation& operation) { return is_fused(operation, kSdpa); }

SdpaAttributes SdpaAttributes::of(const Attributes& attributes) {
  return {.scale = attributes.real("scale"),
          .softcap = attributes.real("softcap"),
          .is_causal = attributes.flag("is_causal"),
          .last_query_sees_all = attributes.flag("last_query_sees_all"),
          .window = attributes.integer("window"),
          .left_reach = attributes.integer("left_reach"),
          .right_reach = attributes.integer("right_reach")};
}

Attributes SdpaAttributes::to_attributes() const {
  return {{"scale", scale},
          {"softcap", softcap},
          {"is_causal", is_causal},
          {"last_query_sees_all", last_query_sees_all},
          {"window", window},
          {"left_reach", left_reach},
          {"right_reach", right_reach}};
}

float SdpaAttributes::scale_for(int64_t depth) const {
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(depth));
}

Edge* build_sdpa(const GraphBuilder& build, const SdpaEdges& inputs, const SdpaAttributes& attributes) {
  Operation operation{
      .op_type = std::string(kSdpa), .attributes = attributes.to_attributes(), .domain = std::string(kFusedDomain)};
  return build.node(std::move(operation),
                    {inputs.queries, inputs.keys, inputs.values, inputs.bias, inputs.mask, inputs.key_counts,
                     inputs.query_offsets, inputs.sinks},
                    1)[0];
}

SdpaSteps decompose_sdpa(const GraphBuilder& graph, DataType type, const SdpaEdges& inputs,
                         const SdpaAttributes& attributes, DataType softmax_type) {
  const AttentionBuilder build(graph, type);
  Edge* const products = build.scores(inputs.queries, build.share_heads(inputs.keys, inputs.queries), attributes.scale);
  Edge* capped = products;
  if (Edge* const cap = attributes.softcap > 0 ? build.real(attributes.softcap) : nullptr)
    capped = build.op("Mul", {build.op("Tanh", {build.op("Div", {products, cap})}), cap});
  // Positions join the last addend.
  Edge* const first = inputs.mask ? inputs.bias : nullptr;
  Edge* last = inputs.mask ? inputs.mask : inputs.bias;
  const bool may_mask_rows =
      last || inputs.key_counts || attributes.window == 0 || attributes.left_reach != VisibleKeys::kNone;
  if (Edge* const visible = visible_by_position(build, inputs, attributes))
    last = build.op("Where", {visible, last ? last : build.real(0), build.real(kHidden)});

  // A row that is masked whole is found in the addends, since a NaN from the softmax may also come from the data. They
  // are made 0 there, so that no gradient is NaN.
  Edge* const is_masked =
      may_mask_rows
          ? build.op("Equal",
                     {build.op("ReduceMax", {build.op("Expand", {add_optional(build, last, first), build.ints({1})}),
                                             build.ints({-1})}),
                      build.real(kHidden)})
          : nullptr;
  const auto zero_if_masked = [&](Edge* x) {
    return x && is_masked ? build.op("Where", {is_masked, build.real(0), x}) : x;
  };
  const auto converted = [&](Edge* x, DataType to) { return softmax_type == type ? x : build.cast(x, to); };
  Edge* const scores = converted(
      add_optional(build, add_optional(build, capped, zero_if_masked(first)), zero_if_masked(last)), softmax_type);
  Edge* const weights =
      converted(inputs.sinks ? softmax_with_sinks(build, scores, inputs.sinks) : build.op("Softmax", {scores}), type);
  return {.products = products,
          .capped = capped,
          .masked = add_optional(build, add_optional(build, capped, first), last),
          .weights = zero_if_masked(weights),
          .output = zero_if_masked(build.op("MatMul", {weights, build.share_heads(inputs.values, inputs.queries)}))};
}

void add_sdpa_op(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kSdpa,
                .inputs = {3, 8},
                .attributes = SdpaAttributes::kNames,
                .shape_rule = sdpa_rule,
                .kernel = sdpa_kernel,
                .prepare = [](const Attributes& attributes) -> std::shared_ptr<const void> {
                  return std::make_shared<SdpaAttributes>(SdpaAttributes::of(attributes));
                },
                .expand = expand_sdpa});
}

}  // namespace ferrule
