// Operators that multiply and convolve tensors while they are quantized.
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/quantized_values.h"
#include "ops/scalar_math.h"
#include "ops/standard/convolution.h"
#include "ops/standard/families.h"
#include "ops/standard/matmul.h"

namespace ferrule {
namespace {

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
    check(may_broadcast_to(broadcastable(context.shape(index), trailing), varying),
          "input {}, of shape {}, is not a scale or zero point for {}", index, context.shape(index),
          context.shape(operand.data));
  }
}

void set_output_type(ShapeContext& context, Operand left) {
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
    map_broadcast<T, T, T>(context.threads(), result, parameter(context, operand.zero, type, trailing), result, kMinus);
  });
  return result;
}

// Scales the sums of a GEMM in single precision, as the hardware that these models are made for does.
void requantize(KernelContext& context, const Tensor& sums, const Tensor& left_scale, const Tensor& right_scale) {
  Tensor factors = context.scratch_tensor(DataType::kFloat32, sums.shape());
  const auto output_scale = static_cast<float>(to_double(context.input(kOutputScale)));
  map_broadcast<float, float, float>(context.threads(), left_scale, right_scale, factors,
                                     [=](float a, float b) { return a * b / output_scale; });
  const double zero = to_double(context.input(kOutputZero));
  const bool whole = is_integer(context.output().type());
  Tensor quants = context.scratch_tensor(DataType::kFloat64, sums.shape());
  map_broadcast<float, float, double>(context.threads(), context.scratch_converted(sums, DataType::kFloat32), factors,
                                      quants,
                                      [=](float sum, float factor) { return quant_of(sum * factor, zero, whole); });
  store_quants(quants, context.output());
}

template <Operand kLeft, Operand kRight>
void quantized_matmul_rule(ShapeContext& context) {
  set_output_type(context, kLeft);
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
  set_output_type(context, kImage);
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
    map_broadcast<int64_t, int64_t, int64_t>(context.threads(), biased,
                                             parameter(context, kConvBias, DataType::kInt64, sums.shape().size() - 2),
                                             biased, kPlus);
  }
  requantize(context, biased, parameter(context, kLinearLeft.scale, DataType::kFloat32, 0),
             parameter(context, kLinearRight.scale, DataType::kFloat32, sums.shape().size() - 2));
}

}  // namespace

void add_quantized_gemm_ops(Registry& registry) {
  registry.add({.name = "ConvInteger",
                .inputs = {2, 4},
                .attributes = typed<ConvAttributes>,
                .shape_rule = quantized_conv_rule<kIntegerLeft, kIntegerRight>,
                .kernel = conv_integer_kernel,
                .traits = kPerSample});
  registry.add({.name = "MatMulInteger",
                .inputs = {2, 4},
                .shape_rule = quantized_matmul_rule<kIntegerLeft, kIntegerRight>,
                .kernel = matmul_integer_kernel});
  registry.add({.name = "QLinearConv",
                .inputs = {8, 9},
                .attributes = typed<ConvAttributes>,
                .shape_rule = quantized_conv_rule<kLinearLeft, kLinearRight>,
                .kernel = qlinear_conv_kernel,
                .traits = kPerSample});
  registry.add({.name = "QLinearMatMul",
                .inputs = 8,
                .shape_rule = quantized_matmul_rule<kLinearLeft, kLinearRight>,
                .kernel = qlinear_matmul_kernel});
}

}  // namespace ferrule
