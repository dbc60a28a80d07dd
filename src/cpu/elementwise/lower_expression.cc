#include "cpu/elementwise/lower_expression.h"

namespace ferrule::cpu {
namespace {

// An operand that is broadcast cuts the work into rows, and short rows leave the vectors half empty.
LayoutCosts pointwise_layout_costs(const NodeShapes& shapes) {
  constexpr double kCyclesForARow = 4;
  LayoutCosts costs = LayoutCosts::of(LayoutCosts::Role::kFollows, shapes, {});
  const Shape& shape = shapes.output;
  for (size_t i = 0; i < shapes.num_inputs; ++i) {
    if (shapes.input(i) == shape || element_count(shapes.input(i)) == 1 || shape[1] == 1) continue;
    costs.channels_first = kCyclesForARow * static_cast<double>(shape[0] * shape[1]);
    costs.channels_last = shape[1] < kMaxLanes
                              ? kCyclesForARow * static_cast<double>(shape[0] * size_between(shape, 2, shape.size()))
                              : costs.channels_first;
  }
  return costs;
}

}  // namespace

std::optional<BoundEpilogue> CpuExpression::as_epilogue(const Binder& binder, const SumsLayout& layout,
                                                        Work& work) const {
  const std::vector<View> views = operands(binder);
  const size_t col_axis = layout.shape.size() - 1;
  std::vector<View> matrices(views.size());
  SmallVector<int64_t> row_strides(views.size());
  for (size_t i = 1; i < views.size(); ++i) {
    matrices[i] = views[i].broadcast(layout.shape).permuted(layout.order);
    const std::optional<int64_t> row_stride = matrices[i].joint_stride(0, col_axis);
    if (!row_stride || (matrices[i].strides.back() != 0 && !matrices[i].is_dense_along(col_axis))) return std::nullopt;
    row_strides[i] = *row_stride;
  }
  BoundEpilogue bound(program(), matrices, row_strides, layout.registers);
  for (int i = 1; i < std::ssize(views); ++i) {
    if (bound.epilogue().may_overwrite(i) && layout.registers == RegisterEpilogue::kScaleAndAddends) {
      work.overwritable.push_back(static_cast<int>(work.reads.size()));
    }
    work.reads.push_back(views[i]);
  }
  return bound;
}

View CpuExpression::bind_after(Binder& binder, const SumsLayout& layout, FunctionRef<void(Sums&)> emit_gemm,
                               bool is_output) const {
  const Shape& shape = is_output ? binder.output().shape : layout.shape;
  // Inside a fused node, padding can make something of an empty result.
  if (element_count(layout.shape) == 0) return binder.allocate(DataType::kFloat32, layout.shape, layout.order);
  Sums sums;
  const std::optional<BoundEpilogue> epilogue =
      shape == layout.shape ? as_epilogue(binder, layout, sums.work) : std::nullopt;
  View view = epilogue && is_output ? binder.allocate_output_rows(layout.order)
                                    : binder.allocate(DataType::kFloat32, layout.shape, layout.order);
  sums.address = view.address;
  sums.row_stride = view.row_stride(layout.order);
  sums.epilogue = epilogue.value_or(BoundEpilogue());
  sums.work.writes = {view};
  emit_gemm(sums);
  if (epilogue) return view;
  std::vector<View> views = operands(binder);
  views[0] = view;
  return emit_pointwise(binder, *simd_, program(), std::move(views), shape);
}

std::optional<CpuExpression> gemm_expression(const Lowering& lowering, const GemmView& parts) {
  CpuExpression expression(lowering, parts.gemm.output());
  if (!expression.append_gemm(lowering.group, parts)) return std::nullopt;
  return expression;
}

std::unique_ptr<Kernel> lower_pointwise(const Lowering& lowering) {
  CpuExpression expression(lowering, nullptr);
  if (!expression.append(lowering.group, lowering.group.nodes())) return nullptr;
  return make_kernel(
      [&simd = lowering.simd, expression = std::move(expression)](Binder& binder) {
        binder.set_output(
            0, emit_pointwise(binder, simd, expression.program(), expression.operands(binder), binder.output().shape));
        return true;
      },
      pointwise_layout_costs);
}

}  // namespace ferrule::cpu
