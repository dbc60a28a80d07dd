#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <numeric>

#include "core/os/cpu_info.h"

namespace ferrule::cpu {
namespace {

// Both operands stream well from the second-level cache, and each further block means another pass over `c`.
constexpr int64_t kDepthBlock = 768;

// About two microseconds of work, below which a second thread does not pay.
constexpr double kFlopsPerTask = 200000;
// More tasks let a fast thread make up for a slow one, but each reads its operands anew.
constexpr int64_t kTasksPerThread = 8;

// With this many rows, the next panel arrives from memory before the last is done with.
constexpr int64_t kRowsWorthKeeping = 24;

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
      const Weights following = piece.b + piece.taps * piece.depth * simd.panel_width;
      piece.next_b = is_last ? block.next_b : following.data;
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
  // A single row is bound by reading `b`, and takes as long as several.
  const double effort = shape.flops() * std::max(1.0, 4.0 / static_cast<double>(shape.rows));
  const auto wanted = static_cast<int64_t>(std::min(effort / kFlopsPerTask, 1.0 * kTasksPerThread * threads));
  is_worth_threads_ = threads > 1 && wanted > 1;

  // A thread that keeps the same rows from one layer to the next finds them in its own cache. That is worth having
  // every thread read all of `b`, unless the rows are too few to hide the time that this takes.
  const int64_t sharers = is_worth_threads_ ? threads / std::gcd<int64_t>(shape.batch, threads) : 1;
  const int64_t panels = ceil_div(shape.cols, simd.panel_width);
  const bool shares_rows = shape.rows >= kRowsWorthKeeping * sharers || (panels < 2 * sharers && shape.rows >= sharers);
  is_by_rows_ = shares_rows && (sharers > 1 || shape.rows > shape.cols);
  const int64_t row_step = shares_rows ? sharers : 1;
  const int64_t col_step = shares_rows ? 1 : sharers;

  // The rows of `a` at one depth, and the block of `c`, each get a share of the cache.
  const int64_t share = level2_cache_bytes() / 3 / int64_t{sizeof(float)};
  const int64_t depth = std::max(shape.depth / ceil_div(shape.depth, kDepthBlock), int64_t{256});
  row_parts_ = round_up(ceil_div(shape.rows, std::max<int64_t>(share / depth, 64)), row_step);
  col_parts_ = std::min(panels, round_up(ceil_div(ceil_div(shape.rows, row_parts_) * shape.cols, share), col_step));

  while (is_worth_threads_ && shape.batch * row_parts_ * col_parts_ < wanted) {
    const bool can_split_rows = shape.rows / (row_parts_ + row_step) >= 4 * simd.tile_rows;
    const bool can_split_cols = col_parts_ + col_step <= panels;
    if (can_split_rows &&
        (!can_split_cols || shape.rows / row_parts_ > std::max(2 * kRowsWorthKeeping, shape.cols / col_parts_))) {
      row_parts_ += row_step;
    } else if (can_split_cols) {
      col_parts_ += col_step;
    } else {
      break;
    }
  }
}

void GemmTasks::for_each(const Cores& cores, FunctionRef<Weights(int64_t)> packed_b,
                         FunctionRef<void(Task&, int)> run) const {
  const SimdKernels& simd = cores.simd;
  const int64_t count = shape_.batch * row_parts_ * col_parts_;
  const auto task_at = [&](int64_t index) {
    // Each thread starts on its own stretch of the tasks.
    const int64_t part = index % (row_parts_ * col_parts_);
    const int64_t row_part = is_by_rows_ ? part / col_parts_ : part % row_parts_;
    const int64_t col_part = is_by_rows_ ? part % col_parts_ : part / row_parts_;
    const Range rows = part_of(shape_.rows, row_parts_, row_part);
    const Range cols = part_of(shape_.cols, col_parts_, col_part, simd.panel_width);
    const int64_t item = index / (row_parts_ * col_parts_);
    const Weights b = packed_b(item);
    return Task{item,
                rows,
                cols,
                {.rows = rows.size(),
                 .cols = cols.size(),
                 .depth = shape_.depth,
                 .b = b ? b + cols.begin * shape_.depth : b,
                 .panel_stride = shape_.depth * simd.panel_width}};
  };
  (is_worth_threads_ ? cores.threads : Threads()).for_each(count, [&](int64_t index, int worker) {
    Task task = task_at(index);
    if (index + 1 < count) task.block.next_b = task_at(index + 1).block.b.data;
    run(task, worker);
  });
}

}  // namespace ferrule::cpu
