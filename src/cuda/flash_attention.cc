// Emits attention: on cuDNN where that takes it, and otherwise on our tiled kernel, which also reads the paged KV
// cache.
#include "cuda/flash_attention.h"

#include <numeric>

#include "core/integer_math.h"
#include "ops/fused/paged_attention.h"

namespace ferrule::cuda {
namespace {

// About the multiprocessors of a large GPU.
constexpr int64_t kWantedBlocks = 128;
constexpr int64_t kMostParts = 16;
// cuDNN loads 16 bytes at a time.
constexpr int64_t kCudnnMultiple = 8;
// cuDNN scales the bias by log2(e), so a penalty must leave room. This one is still far beyond any score.
constexpr float kLeastBias = -1e30F;

// The largest tiles that fit a block, and that leave enough of them. `rows` share their keys, in each of `groups`.
std::optional<AttentionTiles> choose_tiles(int64_t groups, int64_t rows, int64_t depth, int64_t value_depth) {
  if (std::max(depth, value_depth) > kMostScratchBytes) return std::nullopt;
  const int64_t most_quads = groups * ceil_div(rows, 8 * Quad::kSize) >= kWantedBlocks ? 8 : 4;
  AttentionTiles tiles{static_cast<int>(std::min(ceil_div(rows, Quad::kSize), most_quads)), 64, static_cast<int>(depth),
                       static_cast<int>(value_depth)};
  while (tiles.bytes() > kMostScratchBytes) {
    if (tiles.keys == 1) return std::nullopt;
    (tiles.quads > 1 && 2 * tiles.rows() > tiles.keys ? tiles.quads : tiles.keys) /= 2;
  }
  return tiles;
}

// Exports go on to put the heads of each query side by side.
View allocate_result(Binder& binder, DataType type, const View& queries, int64_t value_depth) {
  return binder.allocate(type, {queries.shape[0], queries.shape[1], queries.shape[2], value_depth}, {0, 2, 1, 3});
}

template <class Launch>
void describe_result(Emitter<Launch>& emitter, AttentionResult& output, const View& result, const View& sinks) {
  output.result_rows = size_between(result.shape, 0, 3);
  output.heads = result.shape[1];
  output.value_depth = static_cast<int>(result.shape[3]);
  if (sinks.exists()) emitter.reads_by_axis(output.sinks, sinks.broadcast({output.heads}));
}

template <class Source>
void emit_in_parts(Binder& binder, Emitter<FlashAttention<Source>>& kernel, int64_t parts, const View& result,
                   const View& sinks, std::string_view name) {
  describe_result(kernel, kernel->output, result, sinks);
  if (parts < 2) {
    kernel.writes(kernel->output.result, result);
    return kernel.emit(binder, name);
  }
  kernel->output.parts = static_cast<int>(parts);
  const View partials = binder.allocate_floats(kernel->output.result_rows * parts * (2 + result.shape[3]));
  kernel.writes(kernel->output.partials, partials);
  kernel.emit(binder, name);

  Emitter<MergeAttention> merge;
  merge->output = kernel->output;
  describe_result(merge, merge->output, result, sinks);
  merge.reads(merge->output.partials, partials);
  merge.writes(merge->output.result, result);
  merge.emit(binder, "merge attention");
}

int64_t heads_that_share_keys(const AttentionOperands& in) {
  return std::gcd(in.queries.shape[1] / in.keys.shape[1], in.queries.shape[1] / in.values.shape[1]);
}

Shape scores_of(const AttentionOperands& in) {
  return {in.queries.shape[0], in.queries.shape[1], in.queries.shape[2], in.keys.shape[2]};
}

template <class Launch>
void describe(Emitter<Launch>& emitter, FlashAttention<StridedKeys>& kernel, const AttentionOperands& in,
              const AttentionTiles& tiles) {
  const Shape scores = scores_of(in);
  const auto reads_as = [&](Array& array, const View& view, const Shape& shape) {
    if (view.exists()) emitter.reads_by_axis(array, view.broadcast(shape));
  };
  const auto for_each_entry = [&](const View& view) {
    return Shape{scores[0], view.shape[1], scores[3], view.shape[3]};
  };
  StridedKeys& source = kernel.source;
  source.batch = scores[0];
  source.heads = scores[1];
  source.query_count = scores[2];
  source.key_count = scores[3];
  source.key_sharers = scores[1] / in.keys.shape[1];
  source.value_sharers = scores[1] / in.values.shape[1];
  source.group = heads_that_share_keys(in);
  source.window = in.window;
  source.hiding = in.hiding;
  source.filler = in.filler;
  std::ranges::copy(in.queries.strides, source.query_steps.begin());
  reads_as(source.keys, in.keys, for_each_entry(in.keys));
  reads_as(source.values, in.values, for_each_entry(in.values));
  reads_as(source.condition, in.condition, scores);
  for (size_t i = 0; i < in.addends.size(); ++i) reads_as(source.addends.at(i), in.addends[i], scores);
  reads_as(source.key_counts, in.key_counts, {scores[0]});
  reads_as(source.query_offsets, in.query_offsets, {scores[0]});
  kernel.tiles = tiles;
  kernel.scale = in.scale;
  kernel.softcap = in.softcap;
  kernel.output.undefined_rows = in.undefined_rows;
  emitter.reads(kernel.queries, in.queries);
  emitter.work().flops = 2.0 * static_cast<double>(element_count(scores)) * (tiles.depth + tiles.value_depth);
}

// Absent if cuDNN has no such mask.
std::optional<AttentionCall::Causality> causality_of(const AttentionOperands& in) {
  using enum AttentionCall::Causality;
  const AttentionWindow& window = in.window;
  if (window.left_reach != VisibleKeys::kNone || window.right_reach != VisibleKeys::kNone) return std::nullopt;
  if (!window.is_causal) return window.window == VisibleKeys::kNone ? std::optional(kNone) : std::nullopt;
  const int64_t past = in.keys.shape[2] - in.queries.shape[2];
  if (past < 0 || window.window == 0 || window.window > INT32_MAX) return std::nullopt;
  if (in.known_query_offset == 0 && (past == 0 || !window.last_query_sees_all)) return kTopLeft;
  return in.known_query_offset == past ? std::optional(kBottomRight) : std::nullopt;
}

// The 16-bit type in which cuDNN may do it, if any.
std::optional<DataType> type_for_cudnn(const AttentionOperands& in, DataType result, TensorCores tensor_cores) {
  const bool is_plain = in.softcap == 0 && !in.condition.exists() && !in.key_counts.exists() && !in.sinks.exists();
  const auto suits = [&](const View& view) {
    return view.shape[0] == in.queries.shape[0] && view.shape[3] % kCudnnMultiple == 0;
  };
  if (!is_plain || !causality_of(in) || !suits(in.keys) || !suits(in.values)) return std::nullopt;
  if (is_16_bit_float(result) && in.queries.type == result && in.keys.type == result && in.values.type == result)
    return result;
  return tensor_cores == TensorCores::kBFloat16 ? std::optional(DataType::kBFloat16) : std::nullopt;
}

View as_cudnn_operand(Binder& binder, const View& view, DataType type) {
  View narrow = stored_as(binder, view, type);
  bool is_aligned = narrow.strides[3] == 1 && narrow.address.offset % (2 * kCudnnMultiple) == 0;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (narrow.shape[axis] == 1) narrow.strides[axis] = round_up(narrow.size(), kCudnnMultiple);
    is_aligned = is_aligned && narrow.strides[axis] > 0 && narrow.strides[axis] % kCudnnMultiple == 0;
  }
  if (is_aligned) return narrow;
  View copy = binder.allocate(type, view.shape, natural_order(4));
  binder.copy(narrow, copy);
  return copy;
}

// The sum of the addends, dense along the keys and broadcast along whatever they all are. Layers mostly share it.
View emit_bias(Binder& binder, const AttentionOperands& in) {
  const Shape scores = scores_of(in);
  Shape shape{1, 1, 1, scores[3]};
  std::vector<View> addends;
  for (const View& addend : in.addends) {
    const View& whole = addends.emplace_back(addend.broadcast(scores));
    for (size_t axis = 0; axis < 3; ++axis) shape[axis] = whole.strides[axis] == 0 ? shape[axis] : scores[axis];
  }
  for (View& addend : addends) addend.shape = shape;
  const auto make = [&] {
    PointwiseProgram program;
    const int first = program.operand(0);
    const int sum = addends.size() > 1 ? program.apply(Opcode::kAdd, {first, program.operand(1)}) : first;
    program.apply(Opcode::kClamp, {sum}, kLeastBias, kFloatInfinity);
    View bias = binder.allocate(DataType::kFloat32, shape, natural_order(4));
    emit_pointwise_into(binder, program, addends, bias);
    return bias;
  };
  return addends.size() == 1 ? binder.derived(addends[0], "attention bias", make) : make();
}

View emit_on_cudnn(Binder& binder, AttentionOperands in, DataType type, const AttentionTiles& tiles) {
  for (View* view : {&in.queries, &in.keys, &in.values}) *view = as_cudnn_operand(binder, *view, type);
  const View bias = in.addends.empty() ? View() : emit_bias(binder, in);
  View result = allocate_result(binder, type, in.queries, tiles.value_depth);
  const auto layout_of = [](const View& view) {
    AttentionCall::Layout layout;
    std::ranges::copy(view.shape, layout.sizes.begin());
    std::ranges::copy(view.strides, layout.strides.begin());
    return layout;
  };
  Emitter<AttentionWithFallback> both;
  AttentionCall& call = both->call;
  call.form = {.q = layout_of(in.queries),
               .k = layout_of(in.keys),
               .v = layout_of(in.values),
               .o = layout_of(result),
               .bias = layout_of(bias),
               .window = static_cast<int32_t>(std::max<int64_t>(in.window.window, 0)),
               .type = type,
               .causality = causality_of(in).value(),
               .has_bias = bias.exists()};
  call.scale = in.scale;
  both.reads(call.q, in.queries);
  both.reads(call.k, in.keys);
  both.reads(call.v, in.values);
  both.reads(call.bias, bias);
  both.writes(call.o, result);
  describe(both, both->kernel, in, tiles);
  describe_result(both, both->kernel.output, result, {});
  both.writes(both->kernel.output.result, result);
  both.emit(binder, "cudnn attention");
  return result;
}

}  // namespace

std::optional<View> emit_attention(Binder& binder, TensorCores tensor_cores, AttentionOperands in) {
  const Shape scores = scores_of(in);
  const int64_t group = heads_that_share_keys(in);
  const int64_t groups = scores[0] * scores[1] / group;
  const std::optional<AttentionTiles> tiles =
      choose_tiles(groups, scores[2] * group, in.keys.shape[3], in.values.shape[3]);
  if (!tiles) return std::nullopt;
  if (const std::optional<DataType> type = type_for_cudnn(in, binder.output().type, tensor_cores))
    return emit_on_cudnn(binder, std::move(in), *type, *tiles);

  in.queries = binder.dense_along(in.queries, 3);
  View result = allocate_result(binder, binder.output().type, in.queries, tiles->value_depth);
  Emitter<FlashAttention<StridedKeys>> kernel;
  describe(kernel, *kernel, in, *tiles);
  // A part of less than two tiles would not repay the launch that merges them.
  const int64_t parts = std::min({kWantedBlocks / kernel->rows(), scores[3] / (int64_t{2} * tiles->keys), kMostParts});
  emit_in_parts(binder, kernel, parts, result, in.sinks, "attention");
  return result;
}

std::unique_ptr<Kernel> lower_paged_attention(const Lowering& lowering) {
  using enum PagedAttentionInputs::Position;
  const Dim depth = lowering.node.input(kKeys)->info.dim(3);
  const Dim value_depth = lowering.node.input(kValues)->info.dim(3);
  if (!depth.is_constant() || !value_depth.is_constant() || !choose_tiles(1, 1, depth.value(), value_depth.value()))
    return nullptr;
  return make_kernel([attributes = paged_attention_attributes(lowering.node.attributes)](Binder& binder) {
    const View queries = binder.dense_along(binder.input(kQueries), 3);
    const View keys = binder.dense_along(binder.input(kKeys), 3);
    const View values = binder.dense_along(binder.input(kValues), 3);
    const View table = binder.input(kBatch).sliced(0, sizeof(PagedBatch), sizeof(PagedTable));
    const PagedLayerView cache{attributes.layer, {keys.shape[3], values.shape[3], attributes.cache_type}};
    const int64_t tokens = queries.shape[2];
    const int64_t kv_heads = keys.shape[1];
    const int64_t group = queries.shape[1] / kv_heads;
    const View result = allocate_result(binder, binder.output().type, queries, values.shape[3]);

    Emitter<AppendToCache> append;
    *append = {cache, tokens, kv_heads, {}, {}};
    append.reads(append->cache.table, table);
    append.reads_by_axis(append->keys, keys);
    append.reads_by_axis(append->values, values);
    // The plan does not know of the cache, so the result stands for it and orders the two steps.
    append.work().writes.push_back(result);
    append.emit(binder, "append to cache");

    Emitter<FlashAttention<PagedKeys>> kernel;
    kernel->source = {cache, tokens, kv_heads, group, attributes.window};
    std::ranges::copy(queries.strides, kernel->source.query_steps.begin());
    kernel->tiles = choose_tiles(kv_heads, tokens * group, keys.shape[3], values.shape[3]).value();
    kernel->scale = attributes.scale;
    kernel->softcap = attributes.softcap;
    kernel.reads(kernel->source.cache.table, table);
    kernel.reads(kernel->queries, queries);
    kernel.work().reads.push_back(result);
    emit_in_parts(binder, kernel, std::min(2 * kWantedBlocks / (tokens * kv_heads), kMostParts), result,
                  binder.input(kSinks), "paged attention");
    binder.set_output(0, result);
    return true;
  });
}

}  // namespace ferrule::cuda
