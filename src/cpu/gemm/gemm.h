// The driver of every GEMM kernel: blocks for the caches, tasks for the threads, packing the left operand, and the
// epilogue.
#pragma once

#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

/// Multiplies a block of any depth, on the calling thread. The addends are read before `c` is first written.
void multiply(const GemmBlock& block);
/// The same, with the scale, addends and clamp of an epilogue, whose operands start at the block's first element.
void multiply(const SimdKernels& simd, GemmBlock block, const Epilogue& epilogue, const Operands& operands);

/// The bytes that `packed_for` needs. They are none if the kernel reads its left operand in place.
int64_t packed_bytes_for(const PackedMatrix& b, int64_t rows);
/// The scratch memory that a block with this right operand needs.
int64_t kernel_scratch_bytes(const PackedMatrix& b);
/// Rows as the left operand of a block: themselves, or a copy at `memory` in the format of the kernel.
LeftRows packed_for(const PackedMatrix& b, const LeftRows& a, int64_t count, std::byte* memory);

/// Where GEMMs put their results, and what they do to them on the way.
struct GemmOutput {
  MutableRows c;  ///< As in a GemmBlock.
  const Epilogue& epilogue;
  const Operands& operands;
  OutputStage output_stage{};

  /// Calls `compute` with a block that is to write some of the result, and then runs the rest of the epilogue on that.
  void write(const SimdKernels& simd, Range rows, Range cols, GemmBlock& block,
             FunctionRef<void(const GemmBlock&)> compute) const;
};

/// GEMMs of one shape.
struct GemmBatch {
  int64_t size = 1;
  /// Whether their results lie side by side, as the groups of a convolution do, and not each below the last.
  bool is_side_by_side = false;
  /// Neighbours that share a table of their left operands, and read consecutive runs through it. It divides the size,
  /// and must be 1 if the kernel packs its left operand.
  int64_t items_per_table = 1;
};

/// A batch of GEMMs, cut into tasks that fit the second-level cache and keep the threads evenly busy.
class Gemm {
 public:
  /// Finds or gathers rows of an item's left operand. `spare` is the scratch memory after the driver's own.
  using ReadRows = FunctionRef<LeftRows(int64_t item, Range rows, std::byte* spare)>;
  using FindPanels = FunctionRef<PackedMatrix(int64_t item)>;

  /// Only the layout of `b` matters here.
  Gemm(const PackedMatrix& b, int64_t rows, int threads, GemmBatch batch = {});

  const PackedMatrix& layout() const { return b_; }
  double flops() const { return GemmShape{batch_.size, rows_, b_.cols, b_.depth}.flops(); }
  /// The most rows that are read at a time.
  int64_t rows_per_read() const { return rows_per_read_; }
  size_t scratch_bytes() const { return scratch_bytes_; }
  /// Of the memory that the threads share. It is mostly none.
  int64_t shared_bytes() const { return packs_once_ ? rows_ * packed_row_bytes_ : 0; }

  void run(const Cores& cores, ReadRows a, FindPanels b, const GemmOutput& output, std::byte* shared = nullptr) const;

 private:
  struct Task;
  struct Scratch;

  void cut_into_tasks(int threads);
  Task task_at(int64_t index) const;
  Scratch carve(std::byte* memory) const;
  void pack_rows(ReadRows a, const PackedMatrix& b, int64_t item, Range rows, std::byte* packed,
                 std::byte* spare) const;
  LeftRows left_rows(ReadRows a, FindPanels b, const Task& task, const Scratch& scratch, const std::byte* shared) const;

  PackedMatrix b_;
  int64_t rows_;
  GemmBatch batch_;
  int64_t packed_row_bytes_;  // 0 if the kernel reads its left operand in place.
  int64_t row_parts_ = 1;
  int64_t col_parts_ = 1;
  int64_t rows_per_read_ = 0;
  size_t scratch_bytes_ = 0;
  bool is_by_rows_ = false;
  bool is_worth_threads_ = false;
  bool packs_once_ = false;  // The threads pack the left operand together, since each will read all of it.
};

}  // namespace ferrule::cpu
