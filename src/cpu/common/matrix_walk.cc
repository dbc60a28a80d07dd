#include "cpu/common/matrix_walk.h"

#include "core/integer_math.h"
#include "cpu/common/cores.h"

namespace ferrule::cpu {

void simplify_axes(Shape& shape, std::span<Strides> operands) {
  const Axes order = memory_order(shape, operands[0]);
  shape = permuted(shape, order);
  for (Strides& strides : operands) strides = permuted(strides, order);
  merge_axes(shape, operands);
}

MatrixWalk::MatrixWalk(Shape shape, std::vector<Strides> operands)
    : shape_(std::move(shape)), operands_(std::move(operands)) {
  if (shape_.size() > 1) return;
  shape_.insert(shape_.begin(), 1);
  for (Strides& strides : operands_) strides.insert(strides.begin(), 0);
}

void MatrixWalk::for_each(const Threads& threads,
                          FunctionRef<void(std::span<const int64_t>, int64_t, int64_t)> visit) const {
  const size_t row_axis = shape_.size() - 2;
  const int64_t height = shape_[row_axis];
  const int64_t width = shape_.back();
  const int64_t all_rows = element_count(shape_) / width;

  const auto visit_rows = [&](Range rows, Range cols) {
    SmallVector<int64_t, 16> offsets(operands_.size());
    Shape index(row_axis + 1);
    for (int64_t axis = std::ssize(index), rest = rows.begin; axis-- > 0; rest /= shape_[axis])
      index[axis] = rest % shape_[axis];
    for (int64_t row = rows.begin; row < rows.end; next_index(index, shape_)) {
      for (size_t k = 0; k < operands_.size(); ++k)
        offsets[k] = cols.begin * col_step(k) + offset_of(index, operands_[k]);
      const int64_t count = std::min(rows.end - row, height - index.back());
      visit(offsets, count, cols.size());
      row += count;
      index.back() = height - 1;
    }
  };
  if (all_rows >= 16 * int64_t{threads.width()} || width < kElementsPerTask) {
    threads.for_ranges(all_rows, grain_for(width),
                       [&](int64_t begin, int64_t end, int) { visit_rows({begin, end}, {0, width}); });
  } else {
    constexpr int64_t kUnit = 64;  // Threads then share no cache line.
    threads.for_ranges(ceil_div(width, kUnit), grain_for(kUnit * all_rows), [&](int64_t begin, int64_t end, int) {
      visit_rows({0, all_rows}, {begin * kUnit, std::min(end * kUnit, width)});
    });
  }
}

}  // namespace ferrule::cpu
