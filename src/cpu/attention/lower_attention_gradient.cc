// The gradient of attention, in memory that is linear in the length: the weights are computed again, for one block of
// queries at a time.
#include "cpu/gemm/gemm.h"
#include "cpu/lowering.h"
#include "ops/fused/sdpa.h"

namespace ferrule::cpu {
namespace {

// Its weights and their gradient stay in the second-level cache up to some thousand keys.
constexpr int64_t kQueriesInBlock = 64;

class AttentionGradient {
 public:
  AttentionGradient(const SimdKernels& simd, Binder& binder)
      : simd_(simd),
        attributes_(SdpaAttributes::of(binder.attributes())),
        given_(binder.dense_along(binder.input(0), 3)),
        in_(SdpaInputs<View>::from([&](size_t index) { return binder.input(1 + index); })) {
    const Shape scores{given_.shape[0], given_.shape[1], given_.shape[2], keys()};
    in_.queries = binder.dense_along(in_.queries, 3);
    for (View* addend : {&in_.bias, &in_.mask}) {
      if (addend->exists()) *addend = binder.dense_along(addend->broadcast(scores), 3);
    }
    for (View* numbers : {&in_.key_counts, &in_.query_offsets}) {
      if (numbers->exists()) *numbers = numbers->broadcast({scores[0]});
    }
    // The gradients go on to the projections, which have the heads of a token side by side.
    for (size_t i = 0; i < results_.size(); ++i)
      results_.at(i) = binder.allocate_result(i, DataType::kFloat32, binder.input(1 + i).shape, {0, 2, 1, 3});
  }

  Work work() const {
    Carver carver(nullptr);
    carve(carver);
    return {.kernel = "attention gradient",
            .reads = {given_, in_.queries, in_.keys, in_.values, in_.bias, in_.mask, in_.key_counts, in_.query_offsets},
            .writes = {results_.begin(), results_.end()},
            .scratch_bytes = carver.bytes()};
  }

  // Heads that share their keys add to the same gradients, so they are one task.
  void operator()(const Frame& frame) const {
    const int64_t kv_heads = in_.keys.shape[1];
    const int64_t group = given_.shape[1] / kv_heads;
    frame.environment.threads.for_each(given_.shape[0] * kv_heads, [&](int64_t task, int worker) {
      Carver carver(cores_of(simd_, frame).scratch<std::byte>(worker));
      const Scratch scratch = carve(carver);
      const Place shared{task / kv_heads, task % kv_heads, 0};
      const auto pack = [&](const View& matrix, size_t down, const PackedMatrix& packed) {
        pack_matrix(simd_, {at(frame, matrix, shared).data, matrix.strides[down], matrix.strides[5 - down]}, packed);
      };
      pack(in_.keys, 2, scratch.keys);
      pack(in_.keys, 3, scratch.transposed_keys);
      pack(in_.values, 3, scratch.transposed_values);
      for (int64_t member = 0; member < group; ++member) {
        for (int64_t query = 0; query < given_.shape[2]; query += kQueriesInBlock)
          run_block(frame, scratch, {shared.entry, shared.head * group + member, query}, shared, member + query > 0);
      }
    });
  }

 private:
  struct Place {
    int64_t entry;
    int64_t head;
    int64_t row;
  };
  struct Scratch {
    PackedMatrix keys;
    PackedMatrix transposed_keys;
    PackedMatrix transposed_values;
    float* packed_block;
    MutableRows weights;
    MutableRows of_scores;
    MutableRows transposed;
  };

  int64_t keys() const { return in_.keys.shape[2]; }
  int64_t depth() const { return in_.keys.shape[3]; }
  int64_t value_depth() const { return in_.values.shape[3]; }

  static MutableRows at(const Frame& frame, const View& view, Place place) {
    if (!view.exists()) return {};
    const Strides& steps = view.strides;
    return {frame.at(view.address) + place.entry * steps[0] + place.head * steps[1] + place.row * steps[2], steps[2]};
  }
  static Rows to_read(MutableRows rows) { return {rows.data, rows.stride}; }

  Scratch carve(Carver& carver) const {
    const auto matrix = [&](int64_t rows, int64_t cols) {
      const PackedMatrix layout = matrix_layout(simd_, rows, cols);
      return layout.at(carver.take<float>(float_count(layout)));
    };
    // Rows that lay a power of two apart would compete for the same sets of the cache.
    const auto rows = [&](int64_t count, int64_t cols) {
      return MutableRows{carver.take<float>(count * (cols + kMaxLanes)), cols + kMaxLanes};
    };
    const auto block_floats = [&](int64_t cols) { return float_count(matrix_layout(simd_, kQueriesInBlock, cols)); };
    return {
        matrix(keys(), depth()),       matrix(depth(), keys()),
        matrix(value_depth(), keys()), carver.take<float>(std::max(block_floats(depth()), block_floats(value_depth()))),
        rows(kQueriesInBlock, keys()), rows(kQueriesInBlock, keys()),
        rows(keys(), kQueriesInBlock)};
  }

  void weigh(const Frame& frame, MutableRows scores, Place first, int64_t count) const {
    const auto of_entry = [&](const View& view, int64_t usual) {
      return view.exists() ? frame.at<int64_t>(view.address)[first.entry * view.strides[0]] : usual;
    };
    const VisibleKeys visible = attributes_.positions().visible_keys(
        given_.shape[2], keys(), of_entry(in_.key_counts, keys()), of_entry(in_.query_offsets, 0));
    for (int64_t i = 0; i < count; ++i) {
      float* const row = scores.data + i * scores.stride;
      const int64_t begin = visible.begin(first.row + i);
      int64_t end = visible.end(first.row + i);
      if (std::all_of(row + begin, row + end, [](float score) { return score == -kInfinity; })) end = begin;
      if (end > begin) simd_.softmax(row + begin, end - begin, row + begin);
      std::fill(row, row + begin, 0.0F);
      std::fill(row + end, row + keys(), 0.0F);
    }
  }

  void run_block(const Frame& frame, const Scratch& scratch, Place first, Place shared, bool adds) const {
    const int64_t count = std::min(kQueriesInBlock, given_.shape[2] - first.row);
    const float scale = attributes_.scale_for(depth());
    const MutableRows queries = at(frame, in_.queries, first);
    const MutableRows given = at(frame, given_, first);
    multiply({.rows = count,
              .a = {queries.data, queries.stride},
              .b = scratch.transposed_keys,
              .c = scratch.weights,
              .scale = scale,
              .addends = {to_read(at(frame, in_.bias, first)), to_read(at(frame, in_.mask, first))}});
    weigh(frame, scratch.weights, first, count);
    multiply({.rows = count, .a = {given.data, given.stride}, .b = scratch.transposed_values, .c = scratch.of_scores});
    for (int64_t i = 0; i < count; ++i) {
      simd_.softmax_gradient(scratch.weights.data + i * scratch.weights.stride, keys(), scale,
                             scratch.of_scores.data + i * scratch.of_scores.stride);
    }
    multiply({.rows = count,
              .a = {scratch.of_scores.data, scratch.of_scores.stride},
              .b = scratch.keys,
              .c = at(frame, results_[0], first)});
    const auto add_transposed_product = [&](MutableRows left, MutableRows right, const View& result) {
      const PackedMatrix packed = matrix_layout(simd_, count, result.shape[3]).at(scratch.packed_block);
      pack_matrix(simd_, {right.data, right.stride, 1}, packed);
      simd_.transpose(to_read(left), count, keys(), scratch.transposed);
      const MutableRows sums = at(frame, result, shared);
      multiply({.rows = keys(),
                .a = {scratch.transposed.data, scratch.transposed.stride},
                .b = packed,
                .c = sums,
                .addends = {adds ? to_read(sums) : Rows()}});
    };
    add_transposed_product(scratch.of_scores, queries, results_[1]);
    add_transposed_product(scratch.weights, given, results_[2]);
  }

  const SimdKernels& simd_;
  SdpaAttributes attributes_;
  View given_;
  SdpaInputs<View> in_;
  std::array<View, 3> results_;
};

}  // namespace

std::unique_ptr<Kernel> lower_attention_gradient(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const AttentionGradient gradient(simd, binder);
    binder.emit(gradient.work(), gradient);
    return true;
  });
}

}  // namespace ferrule::cpu
