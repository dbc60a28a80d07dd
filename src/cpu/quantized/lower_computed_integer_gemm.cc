// MatMulInteger without weights, as in attention. Each task widens what it multiplies to pairs of 16-bit integers.
#include <algorithm>

#include "backend/operands.h"
#include "core/integer_math.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

// So many rows repay widening a panel, and so many columns widening the rows.
constexpr int64_t kRowsOfATask = 128;
constexpr int64_t kColumnsOfATask = 256;

// Matrices of bytes with dense rows, and one zero point.
struct ByteMatrices {
  View view;
  View zero;

  // Flipping its top bit adds 128 to a signed byte, as it does to the zero point.
  uint8_t flip() const { return view.type == DataType::kInt8 ? 128 : 0; }
  int offset(const Frame& frame) const { return (zero.exists() ? *frame.at<uint8_t>(zero.address) : 0) ^ flip(); }
  int64_t row_stride() const { return view.strides[view.rank() - 2]; }
  const uint8_t* row(const Frame& frame, int64_t item, int64_t index) const {
    return frame.at<uint8_t>(view.address) +
           offset_at(item, std::span(view.shape).first(view.rank() - 2), view.strides) + index * row_stride();
  }
};

int32_t pair_of(int low, int high) { return high * 0x10000 | (low & 0xFFFF); }

void widen_rows(const ByteMatrices& a, int offset, const uint8_t* source, int64_t rows, int32_t* target) {
  const int64_t depth = a.view.shape.back();
  const uint8_t flip = a.flip();
  for (; rows > 0; --rows, source += a.row_stride(), target += ceil_div(depth, 2)) {
#pragma omp simd
    for (int64_t k = 0; k < depth / 2; ++k)
      target[k] = pair_of((source[2 * k] ^ flip) - offset, (source[2 * k + 1] ^ flip) - offset);
    if (depth % 2 != 0) target[depth / 2] = pair_of((source[depth - 1] ^ flip) - offset, 0);
  }
}

// An odd last row is paired with itself, and meets zeros.
void widen_panel(const ByteMatrices& b, int offset, const uint8_t* source, int64_t cols, int64_t width,
                 int32_t* panel) {
  const uint8_t flip = b.flip();
  for (int64_t left = rows_of(b.view); left > 0; left -= 2, source += 2 * b.row_stride(), panel += width) {
    const uint8_t* const next = left > 1 ? source + b.row_stride() : source;
#pragma omp simd
    for (int64_t c = 0; c < cols; ++c) panel[c] = pair_of((source[c] ^ flip) - offset, (next[c] ^ flip) - offset);
    std::fill(panel + cols, panel + width, 0);
  }
}

}  // namespace

std::unique_ptr<Kernel> lower_computed_integer_gemm(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    for (const size_t operand : {0, 1}) {
      const View& zero = binder.input(operand + 2);
      if (binder.input(operand).rank() < 2 || binder.input(operand).size() == 0 ||
          element_size(binder.input(operand).type) != 1 || (zero.exists() && zero.size() != 1))
        return false;
    }
    const View y = binder.allocate_output();
    const auto matrices = [&](size_t operand) {
      const View x = binder.dense_along(binder.input(operand), binder.input(operand).rank() - 1);
      return ByteMatrices{x.broadcast(with_matrix(batch_of(y), rows_of(x), x.shape.back())), binder.input(operand + 2)};
    };
    const ByteMatrices a = matrices(0);
    const ByteMatrices b = matrices(1);
    const int64_t rows = rows_of(y);
    const int64_t cols = y.shape.back();
    const int64_t pairs = ceil_div(rows_of(b.view), 2);
    const int64_t width = 2 * simd.lanes;
    const int64_t row_parts = ceil_div(rows, kRowsOfATask);
    const int64_t col_parts = ceil_div(cols, kColumnsOfATask);
    const auto multiply = [=, &simd, to = y.address](const Frame& frame, int64_t task, int32_t* panel) {
      const int64_t item = task / col_parts / row_parts;
      const Range some_rows = part_of(rows, row_parts, task / col_parts % row_parts);
      const Range some_cols = part_of(cols, col_parts, task % col_parts, width);
      int32_t* const left = panel + pairs * width;
      widen_rows(a, a.offset(frame), a.row(frame, item, some_rows.begin), some_rows.size(), left);
      for (int64_t col = some_cols.begin; col < some_cols.end; col += width) {
        const int64_t count = std::min(width, some_cols.end - col);
        widen_panel(b, b.offset(frame), b.row(frame, item, 0) + col, count, width, panel);
        simd.multiply_pairs(left, some_rows.size(), pairs, panel, count,
                            frame.at<int32_t>(to) + (item * rows + some_rows.begin) * cols + col, cols);
      }
    };
    binder.emit({.kernel = "integer gemm",
                 .reads = {a.view, b.view, a.zero, b.zero},
                 .writes = {y},
                 .scratch_bytes = static_cast<size_t>((width + ceil_div(rows, row_parts)) * pairs) * sizeof(int32_t),
                 .flops = 2.0 * static_cast<double>(y.size() * rows_of(b.view))},
                [&simd, multiply, tasks = element_count(batch_of(y)) * row_parts * col_parts,
                 grain = grain_for(rows * cols * pairs / 16)](const Frame& frame) {
                  const Cores cores = cores_of(simd, frame);
                  cores.threads.for_ranges(tasks, grain, [&](int64_t begin, int64_t end, int worker) {
                    for (int64_t task = begin; task < end; ++task)
                      multiply(frame, task, cores.scratch<int32_t>(worker));
                  });
                });
    return true;
  });
}

}  // namespace ferrule::cpu
