// Operators that quantize tensors, restore them, or multiply them while they are quantized.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/dynamic_quantization.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/convolution.h"
#include "ops/standard/families.h"
#include "ops/standard/matmul.h"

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

// The quantized values include their zero points.
void store_quants(Tensor& quants, Tensor& y, Rounding rounding = {}) {
  if (is_integer(y.type())) return store_rounded(quants, y);
  convert(quants.data(), quants.type(), y.mutable_data(), y.type(), y.size(), rounding);
}

double quant_of(double quotient, double zero, bool whole) {
  if (whole) return std::nearbyint(quotient) + zero;
  return zero == 0 ? quotient : quotient + zero;
}

void quantize_kernel(KernelContext& context) {
  const DataType precision = given_or(context.attributes().as<QuantizeAttributes>().precision, context.input(1).type());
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

// Where a quantized operand and its parameters lie among the inputs.
struct Operand {
  static constexpr size_t kAbsent = SIZE_MAX;

  size_t data;
  size_t zero;
  size_t scale = kAbsent;
};

constexpr Operand kIntegerLeft{0, 2};
constexpr Operand kIntegerRight{1, 3};
constexpr Operand kLinearLeft{0, 2, 1};
constexpr Operand kLinearRight{3, 5, 4};
constexpr size_t kOutputScale = 6;
constexpr size_t kOutputZero = 7;
constexpr size_t kConvBias = 8;

// The shape in which a parameter broadcasts. A vector is followed by `trailing` axes.
template <class Sizes>
Sizes broadcastable(Sizes shape, size_t trailing) {
  if (shape.size() == 1 && shape[0] == 1) return {};
  if (shape.size() == 1) shape.resize(1 + trailing, 1);
  return shape;
}

// `varying` is the operand's shape, with 1 for each axis along which its parameters may not vary.
void check_operand(const ShapeContext& context, Operand operand, const Dims& varying, size_t trailing) {
  require_class(context, operand.data, operand.scale == Operand::kAbsent ? kIntegers : kNumbers);
  check(bit_width(context.type(operand.data)) <= 8, "input {} must have a type of 8 bits", operand.data);
  context.require_same_type(operand.data, operand.zero);
  require_class(context, operand.scale, kFloats);
  for (const size_t index : {operand.zero, operand.scale}) {
    if (!context.has_input(index) || !context.input(index).static_shape()) continue;
    const Dims shape = broadcastable(context.shape(index), trailing);
    const auto fits = [](const Dim& size, const Dim& wanted) { return size == 1 || !differs(size, wanted); };
    check(shape.size() <= varying.size() && std::equal(shape.begin(), shape.end(), varying.end() - shape.size(), fits),
          "input {}, of shape {}, is not a scale or zero point for {}", index, context.shape(index),
          context.shape(operand.data));
  }
}

void set_product_type(ShapeContext& context, Operand left) {
  const bool requantizes = left.scale != Operand::kAbsent;
  context.set_type(0, requantizes ? context.type(kOutputZero) : DataType::kInt32);
  require_class(context, kOutputScale, kFloats);
  require_single_value(context, kOutputScale, "the output's scale");
  require_single_value(context, kOutputZero, "the output's zero point");
}

Tensor parameter(KernelContext& context, size_t index, DataType type, size_t trailing) {
  const Tensor tensor = context.scratch_converted(context.input(index), type);
  return tensor.reshaped(broadcastable(tensor.shape(), trailing));
}

// The operand less its zero point.
Tensor centered(KernelContext& context, Operand operand, DataType type, size_t trailing) {
  Tensor result = context.scratch_tensor(type, context.input(operand.data).shape());
  store(context.input(operand.data), result);
  if (!context.has_input(operand.zero)) return result;
  dispatch(Types<float, int32_t>{}, type, [&]<class T> {
    map_broadcast<T, T, T>(result, parameter(context, operand.zero, type, trailing), result, kMinus);
  });
  return result;
}

// Scales the sums of a GEMM in single precision, as the hardware that these models are made for does.
void requantize(KernelContext& context, const Tensor& sums, const Tensor& left_scale, const Tensor& right_scale) {
  Tensor factors = context.scratch_tensor(DataType::kFloat32, sums.shape());
  const auto output_scale = static_cast<float>(to_double(context.input(kOutputScale)));
  map_broadcast<float, float, float>(left_scale, right_scale, factors,
                                     [=](float a, float b) { return a * b / output_scale; });
  const double zero = to_double(context.input(kOutputZero));
  const bool whole = is_integer(context.output().type());
  Tensor quants = context.scratch_tensor(DataType::kFloat64, sums.shape());
  map_broadcast<float, float, double>(context.scratch_converted(sums, DataType::kFloat32), factors, quants,
                                      [=](float sum, float factor) { return quant_of(sum * factor, zero, whole); });
  store_quants(quants, context.output());
}

template <Operand kLeft, Operand kRight>
void quantized_matmul_rule(ShapeContext& context) {
  set_product_type(context, kLeft);
  Dims rows = context.shape(kLeft.data);
  Dims columns = context.shape(kRight.data);
  context.set_shape(0, matmul_shape(rows, columns));
  rows.back() = 1;
  columns[columns.size() > 1 ? columns.size() - 2 : 0] = 1;
  check_operand(context, kLeft, rows, 1);
  check_operand(context, kRight, columns, 0);
}

void matmul_integer_kernel(KernelContext& context) {
  matmul(context, centered(context, kIntegerLeft, DataType::kInt32, 1),
         centered(context, kIntegerRight, DataType::kInt32, 0), context.output());
}

void qlinear_matmul_kernel(KernelContext& context) {
  const bool whole =
      is_integer(context.input(kLinearLeft.data).type()) && is_integer(context.input(kLinearRight.data).type());
  const DataType type = whole ? DataType::kInt32 : DataType::kFloat32;
  Tensor a = centered(context, kLinearLeft, type, 1);
  Tensor b = centered(context, kLinearRight, type, 0);
  // The scales broadcast against the axes that a GEMM with a vector drops.
  if (a.rank() == 1) a = a.reshaped({1, a.size()});
  if (b.rank() == 1) b = b.reshaped({b.size(), 1});
  Tensor sums =
      context.scratch_tensor(type, exact_shape({.shape = matmul_shape(to_dims(a.shape()), to_dims(b.shape()))}));
  matmul(context, a, b, sums);
  requantize(context, sums, parameter(context, kLinearLeft.scale, DataType::kFloat32, 1),
             parameter(context, kLinearRight.scale, DataType::kFloat32, 0));
}

template <Operand kImage, Operand kWeights>
void quantized_conv_rule(ShapeContext& context) {
  set_product_type(context, kImage);
  require_class(context, kImage.data, kIntegers);
  require_class(context, kWeights.data, kIntegers);
  require_type(context, kConvBias, {DataType::kInt32});
  set_convolution_shape(context, kWeights.data, kConvBias);
  check_operand(context, kImage, {}, 0);
  check_operand(context, kWeights, {context.input(kWeights.data).dim(0)}, 0);
}

void convolve_centered(KernelContext& context, Operand image, Operand weights, Tensor& sums) {
  convolve(context, centered(context, image, DataType::kInt32, 0),
           centered(context, weights, DataType::kInt32, sums.shape().size() - 1), nullptr, sums);
}

void conv_integer_kernel(KernelContext& context) {
  convolve_centered(context, kIntegerLeft, kIntegerRight, context.output());
}

void qlinear_conv_kernel(KernelContext& context) {
  Tensor sums = context.scratch_tensor(DataType::kInt32, context.output().shape());
  convolve_centered(context, kLinearLeft, kLinearRight, sums);
  // A bias at the end of its range would make a 32-bit sum wrap.
  Tensor biased = context.scratch_converted(sums, DataType::kInt64);
  if (context.has_input(kConvBias)) {
    map_broadcast<int64_t, int64_t, int64_t>(
        biased, parameter(context, kConvBias, DataType::kInt64, sums.shape().size() - 2), biased, kPlus);
  }
  requantize(context, biased, parameter(context, kLinearLeft.scale, DataType::kFloat32, 0),
             parameter(context, kLinearRight.scale, DataType::kFloat32, sums.shape().size() - 2));
}

}  // namespace

void add_quantization_ops(Registry& registry) {
  registry.add({.name = "ConvInteger",
                .inputs = {2, 4},
                .attributes = typed<ConvAttributes>,
                .shape_rule = quantized_conv_rule<kIntegerLeft, kIntegerRight>,
                .kernel = conv_integer_kernel});
  registry.add({.name = "DequantizeLinear",
                .inputs = {2, 3},
                .attributes = typed<DequantizeAttributes>,
                .shape_rule = dequantize_rule,
                .kernel = dequantize_kernel});
  registry.add({.name = "DynamicQuantizeLinear",
                .outputs = {1, 3},
                .shape_rule = dynamic_quantize_rule,
                .kernel = dynamic_quantize_kernel});
  registry.add({.name = "MatMulInteger",
                .inputs = {2, 4},
                .shape_rule = quantized_matmul_rule<kIntegerLeft, kIntegerRight>,
                .kernel = matmul_integer_kernel});
  registry.add({.name = "QLinearConv",
                .inputs = {8, 9},
                .attributes = typed<ConvAttributes>,
                .shape_rule = quantized_conv_rule<kLinearLeft, kLinearRight>,
                .kernel = qlinear_conv_kernel});
  registry.add({.name = "QLinearMatMul",
                .inputs = 8,
                .shape_rule = quantized_matmul_rule<kLinearLeft, kLinearRight>,
                .kernel = qlinear_matmul_kernel});
  registry.add({.name = "QuantizeLinear",
                .inputs = {2, 3},
                .attributes = typed<QuantizeAttributes>,
                .shape_rule = quantize_rule,
                .kernel = quantize_kernel});
}

}  // namespace ferrule
