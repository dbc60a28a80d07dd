// MatMul and Gemm on doubles. Each task packs the panel that it multiplies, so the right operand may lie in any way.
#include <algorithm>

#include "backend/operands.h"
#include "core/integer_math.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

// A panel this deep stays in the first-level cache, and this many rows repay its packing.
constexpr int64_t kDoubleDepthBlock = 256;
constexpr int64_t kDoubleRowBlock = 288;

// Matrices in the last two axes, over one batch.
struct DoubleGemm {
  View a;
  View b;
  View addend;
  View y;
  double alpha;
  double beta;

  int64_t rows() const { return rows_of(y); }
  int64_t cols() const { return y.shape.back(); }
  int64_t depth() const { return a.shape.back(); }

  void multiply(const SimdKernels& simd, const Frame& frame, int64_t item, Range some_rows, Range some_cols,
                double* scratch) const {
    const auto corner = [&](const View& view, int64_t row, int64_t col) {
      const size_t last = view.rank() - 1;
      return frame.at<double>(view.address) + offset_at(item, std::span(y.shape).first(last - 1), view.strides) +
             row * view.strides[last - 1] + col * view.strides[last];
    };
    const auto row_stride = [](const View& view) { return view.strides[view.rank() - 2]; };
    const int64_t width = double_panel_width(simd.lanes);
    double* const panel = scratch;
    double* const sums = scratch + kDoubleDepthBlock * width;
    std::fill_n(sums, some_rows.size() * width, 0.0);
    if (some_cols.size() < width) std::fill_n(panel, std::min(kDoubleDepthBlock, depth()) * width, 0.0);
    for (int64_t first = 0; first < depth(); first += kDoubleDepthBlock) {
      const int64_t count = std::min(kDoubleDepthBlock, depth() - first);
      const double* source = corner(b, first, some_cols.begin);
      for (int64_t k = 0, down = row_stride(b), across = b.strides.back(); k < count; ++k, source += down) {
        if (across == 1) {
          std::copy_n(source, some_cols.size(), panel + k * width);
        } else {
          for (int64_t c = 0; c < some_cols.size(); ++c) panel[k * width + c] = source[c * across];
        }
      }
      simd.multiply_doubles(corner(a, some_rows.begin, first), row_stride(a), some_rows.size(), count, panel, sums);
    }
    double* const results = corner(y, some_rows.begin, some_cols.begin);
    const double* const addends = addend.exists() ? corner(addend, some_rows.begin, some_cols.begin) : nullptr;
    const int64_t down = addends ? row_stride(addend) : 0;
    const int64_t across = addends ? addend.strides.back() : 0;
    for (int64_t r = 0, stride = cols(); r < some_rows.size(); ++r) {
      for (int64_t c = 0; c < some_cols.size(); ++c)
        results[r * stride + c] = alpha * sums[r * width + c] + (addends ? beta * addends[r * down + c * across] : 0);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> lower_double_matmul(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const auto settings = binder.attributes().as<GemmAttributes>();
    const View a = settings.transposes_a ? binder.input(0).permuted({1, 0}) : binder.input(0);
    const View b = settings.transposes_b ? binder.input(1).permuted({1, 0}) : binder.input(1);
    if (a.rank() < 2 || b.rank() < 2 || a.size() == 0) return false;
    const View y = binder.allocate_output();
    const Shape batch = batch_of(y);
    const DoubleGemm gemm{
        .a = binder.dense_along(a, a.rank() - 1).broadcast(with_matrix(batch, rows_of(a), a.shape.back())),
        .b = b.broadcast(with_matrix(batch, rows_of(b), b.shape.back())),
        .addend = binder.input(2).exists() && settings.beta != 0 ? binder.input(2).broadcast(y.shape) : View(),
        .y = y,
        .alpha = settings.alpha,
        .beta = settings.beta};
    const int64_t width = double_panel_width(simd.lanes);
    const int64_t panels = ceil_div(gemm.cols(), width);
    const int64_t blocks = ceil_div(gemm.rows(), kDoubleRowBlock);
    binder.emit({.kernel = "double gemm",
                 .reads = {gemm.a, gemm.b, gemm.addend},
                 .writes = {y},
                 .scratch_bytes = (kDoubleDepthBlock + kDoubleRowBlock) * width * sizeof(double),
                 .flops = 2.0 * static_cast<double>(y.size() * gemm.depth())},
                [=, &simd, tasks = element_count(batch) * blocks * panels](const Frame& frame) {
                  const Cores cores = cores_of(simd, frame);
                  cores.threads.for_ranges(tasks, grain_for(gemm.rows() / blocks * gemm.depth()),
                                           [&](int64_t begin, int64_t end, int worker) {
                                             for (int64_t task = begin; task < end; ++task) {
                                               gemm.multiply(simd, frame, task / panels / blocks,
                                                             part_of(gemm.rows(), blocks, task / panels % blocks),
                                                             part_of(gemm.cols(), panels, task % panels, width),
                                                             cores.scratch<double>(worker));
                                             }
                                           });
                });
    return true;
  });
}

}  // namespace ferrule::cpu
