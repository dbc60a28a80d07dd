#include "cpu/gemm/lower_gemm.h"

#include <atomic>

namespace ferrule::cpu {

PackedWeights PackedWeights::item(int64_t index) const {
  if (matrix.data) return {matrix.item(index)};
  return {matrix, {address.buffer, address.offset + index * matrix.byte_size()}};
}

PackedWeights emit_packing(Binder& binder, const SimdKernels& simd, const View& matrices) {
  const size_t depth_axis = matrices.rank() - 2;
  const PackedMatrix layout = matrix_layout(simd, matrices.shape[depth_axis], matrices.shape.back());
  const int64_t count = size_between(matrices.shape, 0, depth_axis);
  const View packed = binder.allocate_floats(count * float_count(layout));
  binder.emit({.kernel = "pack", .reads = {matrices}, .writes = {packed}}, [=, &simd, target = packed.address](
                                                                               const Frame& frame) {
    const MatrixOperand first{frame.at(matrices.address), matrices.strides[depth_axis], matrices.strides.back()};
    const int64_t panels = layout.panel_count();
    const auto pack_panels = [&](int64_t begin, int64_t end, int) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t offset = offset_at(panel / panels, std::span(matrices.shape).first(depth_axis), matrices.strides);
        const Range cols = layout.part(panels, panel % panels);
        pack_matrix(simd, first.advanced(offset).from(0, cols.begin),
                    layout.at(frame.at(target)).item(panel / panels).columns(cols));
      }
    };
    frame.environment.threads.for_ranges(count * panels, grain_for(layout.depth * layout.widest_part(panels)),
                                         pack_panels);
  });
  return {layout, packed.address};
}

namespace {

/// Another form of the right operand, and a flag that says in each run whether that must serve instead.
struct Fallback {
  PackedWeights b;
  View is_needed;
};

void emit_gemm(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, Sums& sums,
               const std::optional<Fallback>& fallback) {
  const size_t depth_axis = a.rank() - 1;
  if (!a.is_dense_along(depth_axis) || !a.joint_stride(0, depth_axis)) a = binder.contiguous(a);
  const int64_t a_stride = a.joint_stride(0, depth_axis).value_or(0);
  const int64_t rows = size_between(a.shape, 0, depth_axis);
  b.matrix = with_cheapest_kernel(simd, b.matrix, rows);
  const Gemm gemm(b.matrix, rows, binder.threads());
  const Address shared = sums.share(binder, gemm.shared_bytes());
  sums.work.kernel = b.matrix.kernel->name;
  sums.work.reads.push_back(a);
  sums.work.reads.push_back({.address = b.address});
  sums.work.flops = gemm.flops();
  sums.work.weight_bytes = b.matrix.byte_size() * b.matrix.cols / b.matrix.widest_part(1);
  sums.work.scratch_bytes = gemm.scratch_bytes();
  const auto run_on = [&](const Gemm& driver, const PackedWeights& weights) {
    return [=, &simd, a = a.address, c = sums.address, c_stride = sums.row_stride,
            bound = sums.epilogue](const Frame& frame) {
      driver.run(
          cores_of(simd, frame),
          [&](int64_t, Range some, std::byte*) { return LeftRows{frame.at(a) + some.begin * a_stride, a_stride}; },
          [&](int64_t) { return weights.in(frame); },
          {{frame.at(c), c_stride}, bound.epilogue(), bound.operands(frame)}, frame.at<std::byte>(shared));
    };
  };
  if (!fallback) return binder.emit(sums.work, run_on(gemm, b));
  const Gemm exact(fallback->b.matrix, rows, binder.threads());
  sums.work.reads.insert(sums.work.reads.end(), {{.address = fallback->b.address}, fallback->is_needed});
  sums.work.scratch_bytes = std::max(gemm.scratch_bytes(), exact.scratch_bytes());
  binder.emit(sums.work,
              [usual = run_on(gemm, b), other = run_on(exact, fallback->b), flag = fallback->is_needed.address](
                  const Frame& frame) { *frame.at<bool>(flag) ? other(frame) : usual(frame); });
}

}  // namespace

void emit_gemm(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, Sums& sums) {
  emit_gemm(binder, simd, std::move(a), b, sums, std::nullopt);
}

void emit_rounding_gemm(Binder& binder, const SimdKernels& simd, const View& a, const PackedWeights& floats,
                        Accuracy accuracy, Sums& sums) {
  const GemmShape shape{1, size_between(a.shape, 0, a.rank() - 1), floats.matrix.cols, floats.matrix.depth};
  const PackedMatrix layout =
      accuracy == Accuracy::kFloat32 ? floats.matrix : layout_for_one_use(simd, shape, accuracy);
  if (layout.kernel->right == floats.matrix.kernel->right) return emit_gemm(binder, simd, a, floats, sums);
  const View rounded = binder.allocate(DataType::kUInt8, {layout.byte_size()}, {0});
  const View has_failed = binder.allocate(DataType::kBool, {}, {});
  binder.emit({.kernel = "pack", .reads = {{.address = floats.address}}, .writes = {rounded, has_failed}},
              [=, &simd, target = rounded.address, flag = has_failed.address](const Frame& frame) {
                std::atomic<bool> is_kept = true;
                frame.environment.threads.for_each(layout.panel_count(), [&](int64_t panel, int) {
                  if (!round_panel(simd, floats.in(frame), layout.at(frame.at(target)), panel)) is_kept = false;
                });
                *frame.at<bool>(flag) = !is_kept;
              });
  emit_gemm(binder, simd, a, {layout, rounded.address}, sums, Fallback{floats, has_failed});
}

}  // namespace ferrule::cpu
