// Operators that quantize tensors, and restore them.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/dynamic_quantization.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/quantized_values.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

DataType given_or(DataType given, DataType implied) { return given == DataType::kUndefined ? implied : given; }

// Checks that the scale and the zero point are for the whole tensor, for each position of an axis, or for blocks.
void check_granularity(ShapeContext& context) {
  same_shape_rule(context);
  const int64_t block = context.attributes().as<DequantizeAttributes>().block_size;
  check(block >= 0 && block <= INT32_MAX, "attribute 'block_size' is out of range: {}", block);
  const Dims& scale = context.shape(1);
  const Dim count = product(scale);
  if (count == 1 && scale.size() <= 1) return require_single_value(context, 2, "the zero point");
  require_shape(context, 2, scale, "the zero point");
  if (!count.is_constant()) return;
  Dims expected = context.shape(0);
  const int axis = normalize_axis(context.attributes().as<DequantizeAttributes>().axis, expected.size());
  if (block > 0) expected[axis] = (expected[axis] + (block - 1)) / block;
  require_shape(context, 1, block > 0 ? expected : Dims{expected[axis]}, "the scale");
}

// Input 0 as doubles, each replaced by `function(x, scale, zero point)`.
template <class Function>
Tensor map_with_parameters(KernelContext& context, Function function) {
  const auto reals = [&](size_t index) {
    return context.scratch_converted(context.input(index), DataType::kFloat64).values<double>();
  };
  const std::span<const double> scales = reals(1);
  const double* const zeros = context.has_input(2) ? reals(2).data() : nullptr;
  const Shape& shape = context.input(0).shape();
  Tensor result = context.scratch_tensor(DataType::kFloat64, shape);
  store(context.input(0), result);
  double* const data = result.mutable_values<double>().data();
  const auto apply = [&](int64_t i, int64_t k) { data[i] = function(data[i], scales[k], zeros ? zeros[k] : 0); };
  if (scales.size() == 1) {
    for (int64_t i = 0; i < result.size(); ++i) apply(i, 0);
    return result;
  }
  const int64_t block = context.attributes().as<DequantizeAttributes>().block_size;
  const int axis = normalize_axis(context.attributes().as<DequantizeAttributes>().axis, shape.size());
  const int64_t blocks = block > 0 ? context.input(1).dim(axis) : 0;
  for_each_lane(context, shape, axis, [&](const Lane& lane) {
    for (int64_t i = 0; i < lane.length; ++i) apply(lane[i], block > 0 ? lane.within(blocks, i / block) : i);
  });
  return result;
}

using ShortIntegers = Types<int8_t, uint8_t, int16_t, uint16_t>;

// Whether floats go to or from ShortIntegers, with nothing in between that a float does not hold.
bool is_single_precision(const KernelContext& context, DataType values, DataType quants) {
  return values == DataType::kFloat32 && context.input(1).type() == values && is_integer(quants) &&
         (bit_width(quants) == 8 || bit_width(quants) == 16);
}

// The same as `map_with_parameters`, for such types: in vectors, and with no copy.
template <class X, class Y, class Function>
void map_in_single_precision(KernelContext& context, Function function) {
  const Tensor& x = context.input(0);
  const auto given = context.attributes().as<DequantizeAttributes>();
  const std::span<const float> scales = context.input(1).values<float>();
  Tensor zero_points = context.scratch_tensor(DataType::kFloat32, context.input(1).shape());
  context.has_input(2) ? store(context.input(2), zero_points) : fill(zero_points);
  const float* const zeros = zero_points.values<float>().data();
  const X* const inputs = x.values<X>().data();
  Y* const outputs = context.output().mutable_values<Y>().data();
  // Takes the positions [first, first + length) of the axis, of which each `block` share their parameters.
  const auto map_part = [&](int64_t outer, int64_t size, int64_t inner, int64_t first, int64_t length, int64_t block,
                            Strides parameter_strides) {
    const int64_t first_parameter = first / std::max<int64_t>(given.block_size, 1) * parameter_strides[1];
    std::array strides{Strides{size * inner, block * inner, inner, 1}, std::move(parameter_strides)};
    for_each_row(context.threads(), {outer, length / block, block, inner}, strides, [&](const StridedRow& row) {
      const auto map_row = [function, from = inputs + first * inner + row.offsets[0],
                            to = outputs + first * inner + row.offsets[0],
                            scale = scales.data() + first_parameter + row.offsets[1],
                            zero = zeros + first_parameter + row.offsets[1],
                            count = row.length](auto step, auto parameter_step) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i)
          to[i * step] = static_cast<Y>(function(from[i * step], scale[i * parameter_step], zero[i * parameter_step]));
      };
      constexpr std::integral_constant<int64_t, 1> kDense;
      if (row.steps[0] == 1 && row.steps[1] == 0) return map_row(kDense, std::integral_constant<int64_t, 0>());
      row.steps[0] == 1 && row.steps[1] == 1 ? map_row(kDense, kDense) : map_row(row.steps[0], row.steps[1]);
    });
  };
  if (scales.size() == 1) return map_part(1, x.size(), 1, 0, x.size(), 1, {0, 0, 0, 0});
  const int axis = normalize_axis(given.axis, x.shape().size());
  const int64_t outer = size_between(x.shape(), 0, axis);
  const int64_t size = x.dim(axis);
  const int64_t inner = x.size() / outer / size;
  if (given.block_size == 0) return map_part(outer, size, inner, 0, size, 1, {0, 1, 0, 0});
  const Strides by_block{context.input(1).dim(axis) * inner, inner, 0, 1};
  const int64_t rest = size % given.block_size;
  map_part(outer, size, inner, 0, size - rest, given.block_size, by_block);
  if (rest > 0) map_part(outer, size, inner, size - rest, rest, rest, by_block);
}

// NaN becomes 0.
template <class Quant>
int32_t nearest_quant(float quotient, float zero) {
  // Adding this rounds to a whole number, with ties to even, and leaves that in the low bits. Beyond the range in which
  // that works, the bits still lie on the right side of the bounds.
  constexpr float kRounder = 0x1.8p23F;
  const auto bits = std::bit_cast<int32_t>(quotient + kRounder);
  const int32_t origin = std::bit_cast<int32_t>(kRounder) - static_cast<int32_t>(zero);
  const int32_t bounded = std::min(std::max(bits, origin + std::numeric_limits<Quant>::lowest()),
                                   origin + std::numeric_limits<Quant>::max());
  return (bounded - origin) & -static_cast<int32_t>(!std::isnan(quotient));
}

void quantize_rule(ShapeContext& context) {
  const DataType implied = context.has_input(2) ? context.type(2) : DataType::kUInt8;
  const DataType type = given_or(context.attributes().as<DequantizeAttributes>().output_type, implied);
  context.set_type(0, type);
  if (context.has_input(2)) require_type(context, 2, {type});
  for (size_t i = 0; i < context.num_inputs(); ++i) require_class(context, i, kNumbers);
  check_granularity(context);
}

double rounded_to(DataType type, double value) {
  if (type == DataType::kFloat16 || type == DataType::kBFloat16) {
    return decode_narrow_float(encode_narrow_float(value, type), type);
  }
  return type == DataType::kFloat64 || is_integer(type) ? value : static_cast<float>(value);
}

void quantize_kernel(KernelContext& context) {
  const DataType precision = given_or(context.attributes().as<QuantizeAttributes>().precision, context.input(1).type());
  if (precision == DataType::kFloat32 &&
      is_single_precision(context, context.input(0).type(), context.output().type())) {
    return dispatch(ShortIntegers{}, context.output().type(), [&]<class Quant> {
      map_in_single_precision<float, Quant>(
          context, [](float x, float scale, float zero) { return nearest_quant<Quant>(x / scale, zero); });
    });
  }
  const bool whole = is_integer(context.output().type());
  Tensor quants = map_with_parameters(context, [=](double x, double scale, double zero) {
    return quant_of(rounded_to(precision, rounded_to(precision, x) / rounded_to(precision, scale)), zero, whole);
  });
  store_quants(quants, context.output(), {.saturate = context.attributes().as<QuantizeAttributes>().saturates});
}

void dequantize_rule(ShapeContext& context) {
  const DataType implied = context.type(1) == DataType::kFloat8E8M0 ? DataType::kFloat32 : context.type(1);
  context.set_type(0, given_or(context.attributes().as<DequantizeAttributes>().output_type, implied));
  require_common_type(context, kNumbers, {2});
  require_class(context, 1, kFloats);
  check_granularity(context);
}

void dequantize_kernel(KernelContext& context) {
  if (is_single_precision(context, context.output().type(), context.input(0).type())) {
    return dispatch(ShortIntegers{}, context.input(0).type(), [&]<class Quant> {
      map_in_single_precision<Quant, float>(context,
                                            [](float x, float scale, float zero) { return (x - zero) * scale; });
    });
  }
  store(map_with_parameters(context, [](double x, double scale, double zero) { return (x - zero) * scale; }),
        context.output());
}

void dynamic_quantize_rule(ShapeContext& context) {
  context.set_type(0, DataType::kUInt8);
  context.output(1) = ValueInfo::of(DataType::kFloat32, {});
  context.output(2) = ValueInfo::of(DataType::kUInt8, {});
  require_type(context, 0, {DataType::kFloat32});
  same_shape_rule(context);
}

void dynamic_quantize_kernel(KernelContext& context) {
  const std::span<const float> x = context.input(0).values<float>();
  float low = 0;
  float high = 0;
  for (const float value : x) {
    low = kSmaller(low, value);
    high = kLarger(high, value);
  }
  const auto [scale, zero] = scale_and_zero_for(low, high);
  if (context.has_output(1)) context.output(1).mutable_values<float>()[0] = scale;
  if (context.has_output(2)) context.output(2).mutable_values<uint8_t>()[0] = zero;
  Tensor quants = context.scratch_tensor(DataType::kFloat64, context.input(0).shape());
  for (size_t i = 0; i < x.size(); ++i) quants.mutable_values<double>()[i] = quant_of(x[i] / scale, zero, true);
  store_quants(quants, context.output());
}

}  // namespace

void add_quantization_ops(Registry& registry) {
  registry.add({.name = "DequantizeLinear",
                .inputs = {2, 3},
                .attributes = typed<DequantizeAttributes>,
                .shape_rule = dequantize_rule,
                .kernel = dequantize_kernel});
  registry.add({.name = "DynamicQuantizeLinear",
                .outputs = {1, 3},
                .shape_rule = dynamic_quantize_rule,
                .kernel = dynamic_quantize_kernel});
  registry.add({.name = "QuantizeLinear",
                .inputs = {2, 3},
                .attributes = typed<QuantizeAttributes>,
                .shape_rule = quantize_rule,
                .kernel = quantize_kernel});
}

}  // namespace ferrule
