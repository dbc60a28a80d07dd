#include "cpu/elementwise/lower_cast.h"

#include "core/convert.h"
#include "core/data_type.h"
#include "cpu/common/matrix_walk.h"

namespace ferrule::cpu {
namespace {

std::optional<Conversion> vector_conversion(DataType from, DataType to) {
  static constexpr std::array kToFloat{std::pair{DataType::kFloat16, Conversion::kFromFloat16},
                                       std::pair{DataType::kBFloat16, Conversion::kFromBFloat16},
                                       std::pair{DataType::kBool, Conversion::kFromBool},
                                       std::pair{DataType::kUInt8, Conversion::kFromUInt8},
                                       std::pair{DataType::kInt8, Conversion::kFromInt8},
                                       std::pair{DataType::kInt32, Conversion::kFromInt32}};
  for (const auto& [type, conversion] : kToFloat) {
    if (from == type && to == DataType::kFloat32) return conversion;
  }
  if (from == DataType::kFloat32 && to == DataType::kFloat16) return Conversion::kToFloat16;
  if (from == DataType::kFloat32 && to == DataType::kBFloat16) return Conversion::kToBFloat16;
  if (from == DataType::kFloat32 && (to == DataType::kUInt8 || to == DataType::kInt8)) return Conversion::kToByte;
  return std::nullopt;
}

}  // namespace

void convert_fast(const SimdKernels& simd, const void* source, DataType from, void* target, DataType to,
                  int64_t count) {
  const std::optional<Conversion> conversion = vector_conversion(from, to);
  const int64_t done = conversion ? simd.convert(*conversion, source, count, target) : 0;
  if (done == count) return;
  convert(static_cast<const std::byte*>(source) + done * element_size(from), from,
          static_cast<std::byte*>(target) + done * element_size(to), to, count - done);
}

void emit_conversion(Binder& binder, const SimdKernels& simd, const View& source, const View& target) {
  // Rows must be dense on both sides. Any other layout is reached by a plain copy before or after.
  const Axes order = order_like(target, target.shape);
  const size_t inner = order.empty() ? 0 : order.back();
  if (!order.empty() && !target.is_dense_along(inner))
    return binder.copy(binder.converted(source, target.type), target);
  const View x = order.empty() || source.is_dense_along(inner) ? source : binder.in_order(source, order);
  Shape shape = target.shape;
  std::vector<Strides> strides{target.strides, x.strides};
  simplify_axes(shape, strides);
  binder.emit({.kernel = "cast", .reads = {x}, .writes = {target}}, [&simd, walk = MatrixWalk(shape, strides),
                                                                     from = x.type, to = target.type, input = x.address,
                                                                     output = target.address](const Frame& frame) {
    walk.for_each(frame.environment.threads, [&](std::span<const int64_t> offsets, int64_t rows, int64_t cols) {
      const auto row_of = [&](size_t operand, Address address, DataType type, int64_t row) {
        return frame.at<std::byte>(address) +
               (offsets[operand] + row * walk.row_stride(operand)) * static_cast<int64_t>(element_size(type));
      };
      for (int64_t row = 0; row < rows; ++row) {
        convert_fast(simd, row_of(1, input, from, row), from, row_of(0, output, to, row), to, cols);
      }
    });
  });
}

std::unique_ptr<Kernel> lower_cast(const Lowering& lowering) {
  const DataType to = lowering.group.first().output()->info.type;
  // The attributes say how the narrowest floats are rounded, which is left to the reference.
  if (is_float(to) && bit_width(to) <= 8) return nullptr;
  return make_kernel(
      [&simd = lowering.simd](Binder& binder) {
        const Axes order = order_like(binder.input(0), binder.output().shape);
        emit_conversion(binder, simd, binder.input(0), binder.allocate_output(0, order));
        return true;
      },
      follows_first_input);
}

}  // namespace ferrule::cpu
