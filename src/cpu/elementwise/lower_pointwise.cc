#include "cpu/elementwise/lower_pointwise.h"

#include <algorithm>
#include <cmath>

#include "backend/operands.h"
#include "cpu/common/matrix_walk.h"

namespace ferrule::cpu {
namespace {

MatrixOperand::Element element_of(const View& view) {
  switch (view.type) {
    case DataType::kBool: return MatrixOperand::Element::kBool;
    case DataType::kUInt8: return MatrixOperand::Element::kUInt8;
    case DataType::kInt8: return MatrixOperand::Element::kInt8;
    default: return MatrixOperand::Element::kFloat;
  }
}

}  // namespace

View emit_pointwise(Binder& binder, const SimdKernels& simd, const PointwiseProgram& program,
                    std::vector<View> operands, const Shape& shape, Axes order) {
  for (View& operand : operands) operand = operand.broadcast(shape);
  if (order.empty()) order = order_of_largest(operands, shape);
  const std::optional<Quantization>& quants = program.result_quantization();
  const DataType type = !quants ? DataType::kFloat32 : quants->is_signed ? DataType::kInt8 : DataType::kUInt8;
  const View result = binder.allocate(type, shape, order);
  Work work{.kernel = "pointwise", .writes = {result}};
  std::vector<Strides> strides{result.strides};
  for (View& operand : operands) {
    // A vector transpose and a second pass are quicker than picking out single elements.
    const bool lies_across = !order.empty() && shape[order.back()] > 1 && std::abs(operand.strides[order.back()]) > 1;
    if (lies_across && std::ranges::count(operand.strides, 0) == std::ranges::count(shape, 1)) {
      operand = binder.in_order(operand, order);
    }
    work.overwritable.push_back(static_cast<int>(work.reads.size()));
    work.reads.push_back(operand);
    strides.push_back(operand.strides);
  }
  Shape merged = shape;
  simplify_axes(merged, strides);
  const MatrixWalk walk(merged, std::move(strides));
  Operands layouts;
  SmallVector<Address> addresses;
  for (size_t i = 0; i < operands.size(); ++i) {
    layouts.push_back({nullptr, walk.row_stride(i + 1), walk.col_step(i + 1), element_of(operands[i])});
    addresses.push_back(operands[i].address);
  }
  binder.emit(work, [&simd, program, walk, layouts, addresses, target = result.address,
                     size = static_cast<int64_t>(element_size(type))](const Frame& frame) {
    walk.for_each(frame.environment.threads, [&](std::span<const int64_t> offsets, int64_t rows, int64_t cols) {
      Operands matrices = layouts;
      for (size_t i = 0; i < matrices.size(); ++i) {
        matrices[i].data = frame.at<std::byte>(addresses[i]);
        matrices[i] = matrices[i].advanced(offsets[i + 1]);
      }
      run_pointwise(simd, program, matrices, rows, cols, frame.at<std::byte>(target) + offsets[0] * size,
                    walk.row_stride(0));
    });
  });
  return result;
}

View emit_multiply(Binder& binder, const SimdKernels& simd, const View& a, const View& b, const Shape& shape,
                   const Axes& order) {
  PointwiseProgram program;
  program.apply(Opcode::kMul, {program.operand(0), program.operand(1)});
  return emit_pointwise(binder, simd, program, {a, b}, shape, order);
}

BoundEpilogue::BoundEpilogue(const PointwiseProgram& program, std::span<const View> views,
                             std::span<const int64_t> row_strides, RegisterEpilogue registers) {
  operands_.resize(1);
  addresses_.resize(1);
  for (size_t i = 1; i < views.size(); ++i) {
    const View& view = views[i];
    const int64_t col_step = view.shape.back() == 1 ? 1 : view.strides.back();
    operands_.push_back({nullptr, row_strides[i], col_step, element_of(view)});
    addresses_.push_back(view.address);
  }
  epilogue_ = Epilogue(program, operands_, registers);
}

Operands BoundEpilogue::operands(const Frame& frame) const {
  Operands result = operands_;
  for (size_t i = 0; i < result.size(); ++i) result[i].data = frame.at<std::byte>(addresses_[i]);
  return result;
}

Sums Sums::plain(Binder& binder, const Shape& shape) {
  return plain(binder.allocate(DataType::kFloat32, shape, natural_order(shape.size())));
}

Address Sums::share(Binder& binder, int64_t bytes) {
  return bytes == 0 ? Address() : work.writes.emplace_back(binder.allocate(DataType::kUInt8, {bytes}, {0})).address;
}

Sums Sums::plain(const View& view) {
  return {.address = view.address,
          .row_stride = view.row_stride(natural_order(view.rank())),
          .work = {.kernel = {}, .writes = {view}}};
}

}  // namespace ferrule::cpu
