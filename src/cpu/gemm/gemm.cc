#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "core/buffer.h"
#include "core/os/cpu_info.h"

namespace ferrule::cpu {
namespace {

// About two microseconds of work, below which a second thread does not pay.
constexpr double kFlopsPerTask = 200000;
// More tasks let a fast thread make up for a slow one, but each reads its operands anew.
constexpr int64_t kTasksPerThread = 8;
// A task of so few rows stalls its stream of weights when it ends, so it is not cut finer than this only to be shared.
constexpr int64_t kRowsBoundByMemory = 3;
constexpr int64_t kStreamedBytesPerTask = 192 << 10;
// With this many rows, the next panel arrives from memory before the last is done with.
constexpr int64_t kRowsWorthKeeping = 24;
// Bounds on the floats of a row of `a` that a task is taken to keep in the cache.
constexpr int64_t kLeastCachedDepth = 256;
constexpr int64_t kMostCachedDepth = 768;
// Rows that are gathered should still be in the first-level cache when they are packed.
constexpr int64_t kElementsPerRead = 8192;

int64_t unit_of_pieces(const PackedMatrix& b) { return std::max(b.depth_unit(), kUnitOfDepthPieces); }

int64_t depth_pieces(const PackedMatrix& b, int64_t depth) {
  const int64_t most = b.kernel->most_depth;
  return most == 0 ? 1 : ceil_div(depth, std::max(most, unit_of_pieces(b)));
}

void take_epilogue(GemmBlock& block, const Epilogue& epilogue, const Operands& operands) {
  block.scale = epilogue.scale();
  block.addends[0] = epilogue.addend(0, operands);
  block.addends[1] = epilogue.addend(1, operands);
  block.clamp = epilogue.clamp();
}

}  // namespace

void multiply(const GemmBlock& block) {
  const GemmKernel& kernel = *block.b.kernel;
  if (kernel.most_depth == 0 || block.b.depth <= kernel.most_depth) return kernel.run(block);
  const int64_t run = block.b.depth / block.a.taps;
  const int64_t run_parts = depth_pieces(block.b, run);
  const int64_t tap_parts = ceil_div(block.a.taps, std::max<int64_t>(kernel.most_depth / run, 1));
  GemmBlock piece = block;
  piece.clamp = {};
  for (int64_t tap_part = 0, done = 0; tap_part < tap_parts; ++tap_part) {
    const Range taps = part_of(block.a.taps, tap_parts, tap_part);
    for (int64_t run_part = 0; run_part < run_parts; ++run_part) {
      const Range within = part_of(run, run_parts, run_part, unit_of_pieces(block.b));
      piece.a.taps = taps.size();
      if (block.a.table) {
        piece.a.table = block.a.table + taps.begin * block.rows;
        piece.a.offset = block.a.offset + within.begin;
      } else if (kernel.left) {
        piece.a.offset = within.begin;
      } else {
        piece.a.data = static_cast<const float*>(block.a.data) + within.begin;
      }
      piece.b = block.b.rows({done, done + taps.size() * within.size()});
      done += piece.b.depth;
      const bool is_last = done == block.b.depth;
      piece.next_b = is_last ? block.next_b : block.b.rows({done, done}).data;
      if (is_last) piece.clamp = block.clamp;
      kernel.run(piece);
      piece.addends[0] = {block.c.data, block.c.stride};
      piece.addends[1] = {};
    }
  }
}

void multiply(const SimdKernels& simd, GemmBlock block, const Epilogue& epilogue, const Operands& operands) {
  take_epilogue(block, epilogue, operands);
  multiply(block);
  epilogue.finish(simd, operands, block.rows, block.b.cols, block.c);
}

int64_t packed_bytes_for(const PackedMatrix& b, int64_t rows) {
  return b.kernel->left ? round_up(rows * b.kernel->left->row_bytes(b), kBufferAlignment) : 0;
}

int64_t kernel_scratch_bytes(const PackedMatrix& b) {
  return b.kernel->scratch_per_depth * round_up(b.depth, unit_of_pieces(b));
}

LeftRows packed_for(const PackedMatrix& b, const LeftRows& a, int64_t count, std::byte* memory) {
  if (!b.kernel->left) return a;
  b.kernel->left->pack(a, count, b, memory);
  return {memory, b.kernel->left->row_bytes(b)};
}

void GemmOutput::write(const SimdKernels& simd, Range rows, Range cols, GemmBlock& block,
                       FunctionRef<void(const GemmBlock&)> compute) const {
  const int64_t element_size = output_stage.kind == OutputStage::Kind::kQuants ? 1 : 4;
  std::byte* const first = reinterpret_cast<std::byte*>(c.data) + (rows.begin * c.stride + cols.begin) * element_size;
  block.rows = rows.size();
  block.c = {reinterpret_cast<float*>(first), c.stride};
  block.output_stage = output_stage;
  if (output_stage.bias) block.output_stage.bias += cols.begin;
  if (output_stage.scales) block.output_stage.scales += cols.begin * output_stage.scale_step;
  const Operands here = operands.from(rows.begin, cols.begin);
  take_epilogue(block, epilogue, here);
  compute(block);
  epilogue.finish(simd, here, rows.size(), cols.size(), block.c);
}

struct Gemm::Task {
  int64_t item;  // The first, if several share a table.
  Range rows;
  Range cols;
};

struct Gemm::Scratch {
  // Which rows are packed here. A thread's next task often has the same ones.
  struct Held {
    int64_t item = -1;
    int64_t first_row = 0;
  };

  Held* held;
  std::byte* packed_rows;
  std::byte* of_kernel;
  std::byte* spare;
  size_t bytes;
};

Gemm::Gemm(const PackedMatrix& b, int64_t rows, int threads, GemmBatch batch)
    : b_(b), rows_(rows), batch_(batch), packed_row_bytes_(b.kernel->left ? b.kernel->left->row_bytes(b) : 0) {
  cut_into_tasks(threads);
  rows_per_read_ = ceil_div(rows, row_parts_);
  if (packed_row_bytes_ > 0) {
    rows_per_read_ = std::min(rows_per_read_, ceil_div(kElementsPerRead, b.depth));
    packs_once_ = is_worth_threads_ && batch.size == 1 && !is_by_rows_ && rows * b.depth >= threads * kElementsPerTask;
  }
  scratch_bytes_ = carve(nullptr).bytes;
}

void Gemm::cut_into_tasks(int threads) {
  const GemmShape shape{batch_.size / batch_.items_per_table, rows_, b_.cols, b_.depth};
  // A single row is bound by reading `b`, and takes as long as several.
  const double effort = shape.flops() * std::max(1.0, 4.0 / static_cast<double>(shape.rows));
  const int64_t tasks_per_thread =
      shape.rows > kRowsBoundByMemory
          ? kTasksPerThread
          : std::clamp<int64_t>(b_.byte_size() / threads / kStreamedBytesPerTask, 1, kTasksPerThread);
  const auto wanted =
      static_cast<int64_t>(std::min(effort / kFlopsPerTask, static_cast<double>(tasks_per_thread * threads)));
  is_worth_threads_ = threads > 1 && wanted > 1;

  // A thread that keeps the same rows from one layer to the next finds them in its own cache. That is worth having
  // every thread read all of `b`, unless the rows are too few to hide the time that this takes.
  const int64_t sharers = is_worth_threads_ ? threads / std::gcd<int64_t>(shape.batch, threads) : 1;
  const int64_t panels = b_.panel_count();
  const int64_t rows_worth_keeping = std::max(kRowsWorthKeeping, 3 * b_.kernel->tile.rows);
  const bool shares_rows =
      shape.rows >= rows_worth_keeping * sharers || (panels < 2 * sharers && shape.rows >= sharers);
  is_by_rows_ = shares_rows && (sharers > 1 || shape.rows > shape.cols);
  const int64_t row_step = shares_rows ? sharers : 1;
  const int64_t col_step = shares_rows ? 1 : sharers;

  // The rows of `a` at one depth, and the block of `c`, each get a share of the cache.
  const int64_t share = level2_cache_bytes() / 3 / int64_t{sizeof(float)};
  const int64_t depth = std::max(shape.depth / ceil_div(shape.depth, kMostCachedDepth), kLeastCachedDepth);
  row_parts_ = round_up(ceil_div(shape.rows, std::max<int64_t>(share / depth, 64)), row_step);
  col_parts_ = std::min(panels, round_up(ceil_div(ceil_div(shape.rows, row_parts_) * shape.cols, share), col_step));

  while (is_worth_threads_ && shape.batch * row_parts_ * col_parts_ < wanted) {
    const bool can_split_rows = shape.rows / (row_parts_ + row_step) >= 4 * b_.kernel->tile.rows;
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

// Each thread starts on its own stretch of the tasks.
Gemm::Task Gemm::task_at(int64_t index) const {
  const int64_t part = index % (row_parts_ * col_parts_);
  return {index / (row_parts_ * col_parts_) * batch_.items_per_table,
          part_of(rows_, row_parts_, is_by_rows_ ? part / col_parts_ : part % row_parts_),
          b_.part(col_parts_, is_by_rows_ ? part % col_parts_ : part / row_parts_)};
}

Gemm::Scratch Gemm::carve(std::byte* memory) const {
  const int64_t own_rows = packed_row_bytes_ == 0 || packs_once_ ? 0 : ceil_div(rows_, row_parts_);
  Carver carver(memory);
  return {carver.take<Scratch::Held>(own_rows > 0 ? 1 : 0), carver.take<std::byte>(own_rows * packed_row_bytes_),
          carver.take<std::byte>(kernel_scratch_bytes(b_)), carver.take<std::byte>(0), carver.bytes()};
}

void Gemm::pack_rows(ReadRows a, const PackedMatrix& b, int64_t item, Range rows, std::byte* packed,
                     std::byte* spare) const {
  for (int64_t first = rows.begin; first < rows.end; first += rows_per_read_) {
    const Range some{first, std::min(first + rows_per_read_, rows.end)};
    b_.kernel->left->pack(a(item, some, spare), some.size(), b, packed + (first - rows.begin) * packed_row_bytes_);
  }
}

LeftRows Gemm::left_rows(ReadRows a, FindPanels b, const Task& task, const Scratch& scratch,
                         const std::byte* shared) const {
  if (packed_row_bytes_ == 0) return a(task.item, task.rows, scratch.spare);
  if (packs_once_) return {shared + task.rows.begin * packed_row_bytes_, packed_row_bytes_};
  if (scratch.held->item != task.item || scratch.held->first_row != task.rows.begin) {
    pack_rows(a, b(task.item), task.item, task.rows, scratch.packed_rows, scratch.spare);
    *scratch.held = {task.item, task.rows.begin};
  }
  return {scratch.packed_rows, packed_row_bytes_};
}

void Gemm::run(const Cores& cores, ReadRows a, FindPanels b, const GemmOutput& output, std::byte* shared) const {
  const Threads threads = is_worth_threads_ ? cores.threads : Threads();
  if (packs_once_) {
    threads.for_ranges(rows_, grain_for(b_.depth), [&](int64_t begin, int64_t end, int worker) {
      pack_rows(a, b(0), 0, {begin, end}, shared + begin * packed_row_bytes_,
                carve(cores.scratch<std::byte>(worker)).spare);
    });
  } else if (packed_row_bytes_ > 0) {
    for (int worker = 0; worker < threads.width(); ++worker) std::construct_at(cores.scratch<Scratch::Held>(worker));
  }
  const int64_t count = batch_.size / batch_.items_per_table * row_parts_ * col_parts_;
  threads.for_each(count, [&](int64_t index, int worker) {
    const Task task = task_at(index);
    const Scratch scratch = carve(cores.scratch<std::byte>(worker));
    GemmBlock block{.a = left_rows(a, b, task, scratch, shared), .scratch = scratch.of_kernel};
    if (index + 1 < count) {
      const Task next = task_at(index + 1);
      block.next_b = b(next.item).columns(next.cols).data;
    }
    for (int64_t item = task.item;; block.a.offset += b_.depth / block.a.taps) {
      const int64_t row = batch_.is_side_by_side ? 0 : item * rows_;
      const int64_t col = batch_.is_side_by_side ? item * b_.cols : 0;
      block.b = b(item).columns(task.cols);
      output.write(cores.simd, {row + task.rows.begin, row + task.rows.end},
                   {col + task.cols.begin, col + task.cols.end}, block, [](const GemmBlock& all) { multiply(all); });
      if (++item == task.item + batch_.items_per_table) break;
    }
  });
}

}  // namespace ferrule::cpu
