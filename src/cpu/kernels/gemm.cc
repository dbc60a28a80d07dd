#include "cpu/kernels/gemm.h"

#include <algorithm>

#include "core/cpu_info.h"
#include "core/integer_math.h"
#include "cpu/kernels/tune.h"

namespace ferrule::cpu {
namespace {

// Both operands stream well from the second-level cache, and each further block means another pass over `c`.
const int64_t kDepthBlock = tune("KC", 768);

// About two microseconds of work, below which a second thread does not pay.
const double kFlopsPerTask = tune("FPT", 200000);
// More tasks let a fast thread make up for a slow one, but each reads its operands anew.
const int64_t kTasksPerThread = tune("TPT", 8);

}  // namespace

void multiply(const SimdKernels& simd, const GemmBlock& block) {
  if (block.taps * block.depth <= kDepthBlock) return simd.gemm(block);
  const int64_t depth_parts = ceil_div(block.depth, kDepthBlock);
  const int64_t tap_parts = ceil_div(block.taps, std::max<int64_t>(kDepthBlock / block.depth, 1));
  GemmBlock piece = block;
  piece.clamp = {};
  for (int64_t tap_part = 0; tap_part < tap_parts; ++tap_part) {
    const Range taps = part_of(block.taps, tap_parts, tap_part);
    for (int64_t depth_part = 0; depth_part < depth_parts; ++depth_part) {
      const Range depth = part_of(block.depth, depth_parts, depth_part, kMaxLanes);
      piece.taps = taps.size();
      piece.depth = depth.size();
      if (block.a_table) {
        piece.a_table = block.a_table + taps.begin * block.rows;
        piece.a_offset = block.a_offset + depth.begin;
      } else {
        piece.a.data = block.a.data + depth.begin;
      }
      const bool is_last = taps.end == block.taps && depth.end == block.depth;
      const float* const following = piece.b + piece.taps * piece.depth * simd.panel_width;
      piece.next_b = is_last ? block.next_b : following;
      if (is_last) piece.clamp = block.clamp;
      simd.gemm(piece);
      piece.b = following;
      piece.addends[0] = {block.c.data, block.c.stride};
      piece.addends[1] = {};
    }
  }
}

void multiply(const SimdKernels& simd, GemmBlock block, const Epilogue& epilogue, const Operands& operands) {
  block.scale = epilogue.scale();
  block.addends[0] = epilogue.addend(0, operands);
  block.addends[1] = epilogue.addend(1, operands);
  block.clamp = epilogue.clamp();
  multiply(simd, block);
  epilogue.finish(simd, operands, block.rows, block.cols, block.c);
}

GemmTasks::GemmTasks(const SimdKernels& simd, const GemmShape& shape, int threads) : shape_(shape) {
  // The rows of `a` at one depth, and the block of `c`, each get a share of the cache.
  const int64_t share = level2_cache_bytes() / tune("SHARE", 3) / static_cast<int64_t>(sizeof(float));
  const int64_t row_tiles = ceil_div(shape.rows, simd.tile_rows);
  const int64_t panels = ceil_div(shape.cols, simd.panel_width);
  const int64_t depth = std::max(shape.depth / ceil_div(shape.depth, kDepthBlock), tune("MINK", 256));
  row_parts_ = std::min(row_tiles, ceil_div(shape.rows, std::max<int64_t>(share / depth, tune("MINROWS", 64))));
  col_parts_ = std::min(panels, ceil_div(ceil_div(shape.rows, row_parts_) * shape.cols, share));

  // A single row is bound by reading `b`, and takes as long as several.
  const double effort = shape.flops() * std::max(1.0, 4.0 / static_cast<double>(shape.rows));
  const auto wanted = static_cast<int64_t>(std::min(effort / kFlopsPerTask, 1.0 * kTasksPerThread * threads));
  is_worth_threads_ = threads > 1 && wanted > 1;
  while (is_worth_threads_) {
    const int64_t count = shape.batch * row_parts_ * col_parts_;
    if (count >= wanted && (count % threads == 0 || count >= 4 * kTasksPerThread * threads)) break;
    const bool can_split_rows = row_parts_ * 4 <= row_tiles;
    const bool can_split_cols = col_parts_ < panels;
    // Uneven parts of a few panels each would leave one thread waiting.
    const bool prefers_rows = shape.rows / row_parts_ > shape.cols / col_parts_ || panels < 2 * int64_t{threads};
    if (can_split_rows && (prefers_rows || !can_split_cols)) {
      ++row_parts_;
    } else if (can_split_cols) {
      ++col_parts_;
    } else {
      break;
    }
  }
  max_rows_ = ceil_div(row_tiles, row_parts_) * simd.tile_rows;
}

void GemmTasks::for_each(const Cores& cores, FunctionRef<const float*(int64_t)> packed_b,
                         FunctionRef<void(Task&, int)> run) const {
  const SimdKernels& simd = cores.simd;
  const int64_t count = shape_.batch * row_parts_ * col_parts_;
  const auto task_at = [&](int64_t index) {
    // A thread takes neighbouring tasks. They share the smaller operand, so that each thread reads only part of the
    // larger.
    const int64_t part = index % (row_parts_ * col_parts_);
    const bool by_rows = shape_.rows > shape_.cols;
    const Range rows =
        part_of(shape_.rows, row_parts_, by_rows ? part / col_parts_ : part % row_parts_, simd.tile_rows);
    const Range cols =
        part_of(shape_.cols, col_parts_, by_rows ? part % col_parts_ : part / row_parts_, simd.panel_width);
    const int64_t item = index / (row_parts_ * col_parts_);
    return Task{item,
                rows,
                cols,
                {.rows = rows.size(),
                 .cols = cols.size(),
                 .depth = shape_.depth,
                 .b = packed_b(item) + cols.begin * shape_.depth,
                 .panel_stride = shape_.depth * simd.panel_width}};
  };
  (is_worth_threads_ ? cores.threads : Threads()).for_each(count, [&](int64_t index, int seat) {
    Task task = task_at(index);
    if (index + 1 < count) task.block.next_b = task_at(index + 1).block.b;
    run(task, seat);
  });
}

}  // namespace ferrule::cpu
