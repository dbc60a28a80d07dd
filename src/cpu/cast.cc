#include <map>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

std::optional<Conversion> vector_conversion(DataType from, DataType to) {
  static const std::map<DataType, Conversion> kToFloat{
      {DataType::kBool, Conversion::kFromBool},       {DataType::kUInt8, Conversion::kFromUInt8},
      {DataType::kInt8, Conversion::kFromInt8},       {DataType::kInt32, Conversion::kFromInt32},
      {DataType::kFloat16, Conversion::kFromFloat16}, {DataType::kBFloat16, Conversion::kFromBFloat16}};
  if (to == DataType::kFloat32 && kToFloat.contains(from)) return kToFloat.at(from);
  if (from == DataType::kFloat32 && to == DataType::kFloat16) return Conversion::kToFloat16;
  if (from == DataType::kFloat32 && to == DataType::kBFloat16) return Conversion::kToBFloat16;
  if (from == DataType::kFloat32 && (to == DataType::kUInt8 || to == DataType::kInt8)) return Conversion::kToByte;
  return std::nullopt;
}

}  // namespace

std::unique_ptr<Kernel> lower_cast(const Lowering& lowering) {
  const DataType from = lowering.group.first().input(0)->info.type;
  const DataType to = lowering.group.first().output()->info.type;
  // The attributes say how the narrowest floats are rounded, which is left to the reference.
  if (is_float(to) && bit_width(to) <= 8) return nullptr;
  return make_kernel([=, &simd = lowering.simd, conversion = vector_conversion(from, to)](Binder& binder) {
    const Axes order = order_like(binder.input(0), binder.output().shape);
    const View x = binder.in_order(binder.input(0), order);
    const View y = binder.allocate_output(0, order);
    binder.emit({.kernel = "cast", .reads = {x}, .writes = {y}}, [=, &simd, count = x.size(), source = x.address,
                                                                  target = y.address](const Frame& frame) {
      const auto source_at = [&](int64_t i) { return frame.at<std::byte>(source) + i * element_size(from); };
      const auto target_at = [&](int64_t i) { return frame.at<std::byte>(target) + i * element_size(to); };
      const int64_t parts = ceil_div(count, kElementsPerTask);
      frame.environment.threads.for_each(parts, [&](int64_t part, int) {
        auto [begin, end] = part_of(count, parts, part, kBufferAlignment);
        if (conversion) begin += simd.convert(*conversion, source_at(begin), end - begin, target_at(begin));
        convert(source_at(begin), from, target_at(begin), to, end - begin);
      });
    });
    return true;
  });
}

}  // namespace ferrule::cpu
