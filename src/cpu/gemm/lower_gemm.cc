#include "cpu/gemm/lower_gemm.h"

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

View emit_packing(Binder& binder, const SimdKernels& simd, const View& matrices) {
  const size_t depth_axis = matrices.rank() - 2;
  const int64_t depth = matrices.shape[depth_axis];
  const int64_t cols = matrices.shape.back();
  const int64_t panels = ceil_div(cols, simd.panel_width);
  const int64_t count = size_between(matrices.shape, 0, depth_axis) * panels;
  View packed = binder.allocate_floats(count * depth * simd.panel_width);
  binder.emit({.kernel = "pack", .reads = {matrices}, .writes = {packed}}, [=, &simd, target = packed.address](
                                                                               const Frame& frame) {
    const MatrixOperand first{frame.at(matrices.address), matrices.strides[depth_axis], matrices.strides.back()};
    const auto pack_panels = [&](int64_t begin, int64_t end, int) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t offset = offset_at(panel / panels, std::span(matrices.shape).first(depth_axis), matrices.strides);
        const int64_t col = panel % panels * simd.panel_width;
        pack_matrix(simd, first.advanced(offset).from(0, col), depth, std::min(simd.panel_width, cols - col),
                    frame.at(target) + panel * depth * simd.panel_width);
      }
    };
    frame.environment.threads.for_ranges(count, grain_for(depth * simd.panel_width), pack_panels);
  });
  return packed;
}

void emit_gemm(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, int64_t cols, Sums& sums) {
  const size_t depth_axis = a.rank() - 1;
  if (!a.is_dense_along(depth_axis) || !a.joint_stride(0, depth_axis)) a = binder.contiguous(a);
  const int64_t a_stride = a.joint_stride(0, depth_axis).value_or(0);
  const GemmTasks tasks(simd, {.rows = size_between(a.shape, 0, depth_axis), .cols = cols, .depth = a.shape.back()},
                        binder.threads());
  sums.work.kernel = "gemm";
  sums.work.reads.push_back(a);
  sums.work.reads.push_back({.address = b.address});
  sums.work.flops = tasks.shape().flops();
  sums.work.weight_bytes = a.shape.back() * cols * b.fixed.element_size();
  binder.emit(sums.work, [=, &simd, a = a.address, c = sums.address, c_stride = sums.row_stride,
                          bound = sums.epilogue](const Frame& frame) {
    const Operands operands = bound.operands(frame);
    tasks.for_each(
        cores_of(simd, frame), [&](int64_t) { return b.in(frame); },
        [&](GemmTasks::Task& task, int) {
          task.block.a = {frame.at(a) + task.rows.begin * a_stride, a_stride};
          task.block.c = {frame.at(c) + task.rows.begin * c_stride + task.cols.begin, c_stride};
          multiply(simd, task.block, bound.epilogue(), operands.from(task.rows.begin, task.cols.begin));
        });
  });
}

}  // namespace ferrule::cpu
