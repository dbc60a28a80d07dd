// ConvInteger and MatMulInteger on constant weights, with the scaling and what follows it.
#include <cmath>

#include "core/cancellation.h"
#include "core/convert.h"
#include "core/hash.h"
#include "core/tensor_internals.h"
#include "cpu/conv/lower_window.h"
#include "cpu/elementwise/lower_expression.h"
#include "cpu/quantized/integer_convolution.h"

namespace ferrule::cpu {
namespace {

using Kind = OutputStage::Kind;

struct FilterSizes {
  int64_t groups = 1;
  int64_t inputs = 0;  // Of one group, as are the outputs.
  int64_t outputs = 0;
  int64_t taps = 1;

  int64_t depth() const { return inputs * taps; }
};

bool is_bytes(DataType type) { return type == DataType::kUInt8 || type == DataType::kInt8; }

// A constant with one value or one for each channel, or else 0, as one for each.
std::optional<std::vector<int32_t>> for_each_channel(const NodeGroup& group, const Edge* edge, int64_t channels) {
  if (edge == nullptr) return std::vector<int32_t>(channels);
  const Constant* const constant = group.constant(edge);
  const int64_t count = constant ? element_count(constant->shape()) : 0;
  if (count != 1 && count != channels) return std::nullopt;
  const Tensor integers = converted(constant->load(), DataType::kInt32);
  const std::span values = integers.values<int32_t>();
  return count == 1 ? std::vector(channels, values[0]) : std::vector(values.begin(), values.end());
}

struct ResultForm {
  ResultForm(const NodeGroup& group, const IntegerGemmView& parts)
      : kind(parts.quantize ? Kind::kQuants
             : parts.scales ? Kind::kFloats
                            : Kind::kIntegers) {
    if (!parts.quantize) return;
    // Rounding keeps the order of numbers, so a clamp before it can be one on the quotients.
    quantization = quantization_of(group, *parts.quantize);
    Clamp given;
    if (parts.clamp) {
      given = {parts.clamp->is("Relu") ? 0 : scalar_of(group, parts.clamp->input(1)).value_or(-kInfinity),
               scalar_of(group, parts.clamp->input(2)).value_or(kInfinity)};
    }
    const auto low = static_cast<float>((quantization.is_signed ? INT8_MIN : 0) - quantization.zero);
    const auto within_range = [&](float value) { return std::clamp(value / quantization.scale, low, low + UINT8_MAX); };
    clamp = {within_range(given.low), within_range(given.high)};
  }

  Kind kind;
  Quantization quantization;
  Clamp clamp;
};

class IntegerGemmKernel final : public Kernel {
 public:
  IntegerGemmKernel(const Lowering& lowering, const Edge* scales, const ResultForm& output_stage,
                    std::optional<CpuExpression> expression, const FilterSizes& sizes, std::span<const int32_t> zeros,
                    std::vector<int32_t> bias)
      : simd_(lowering.simd),
        node_(lowering.group.first()),
        output_stage_(output_stage),
        clamp_(output_stage.clamp),
        expression_(std::move(expression)),
        sizes_(sizes),
        bias_(std::move(bias)),
        input_(lowering.group.position(node_.input(0))),
        weights_(lowering.group.position(node_.input(1))),
        input_zero_(lowering.group.position(node_.input(2))),
        scales_(lowering.group.position(scales)),
        fixed_scale_(scalar_of(lowering.group, scales).value_or(1)),
        is_depthwise_(sizes.groups > 1 && sizes.inputs == 1 && sizes.outputs == 1 &&
                      sizes.taps <= IntegerDepthwise::kMostTaps) {
    const Constant& weights = *lowering.group.constant(node_.input(1));
    const bool is_signed = weights.type() == DataType::kInt8;
    const bool has_zeros = std::ranges::count(zeros, is_signed ? 0 : 128) < std::ssize(zeros);
    packed_ = matrix_layout(simd_, sizes.depth(), sizes.outputs, WeightType::kInt8, {.has_zeros = has_zeros});
    const std::string form = format_text("{} {} {} {:x}", packed_.kernel->right->name, node_.op_type, sizes.groups,
                                         hash_of({reinterpret_cast<const char*>(zeros.data()), zeros.size_bytes()}));
    const size_t bytes = is_depthwise_ ? IntegerDepthwise::packed_bytes(sizes.groups, sizes.taps)
                                       : checked_multiply(sizes.groups, packed_.byte_size());
    packed_ = packed_.at(lowering.weights.packed(weights, form, bytes, [&](std::byte* packed) {
      const Tensor quants = weights.load();
      const ByteColumns filters{raw_elements<uint8_t>(quants),          is_signed,  is_conv() ? sizes.depth() : 1,
                                is_conv() ? sizes.taps : sizes.outputs, sizes.taps, zeros.data()};
      is_depthwise_ ? IntegerDepthwise::pack(filters, sizes.groups, packed) : pack_panels(filters, packed);
    }));
  }

  bool has_packed(size_t input) const override { return std::cmp_equal(input, weights_); }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return is_conv() ? std::optional(LayoutCosts::channels_last_only(shapes, {input_})) : std::nullopt;
  }

  bool bind(Binder& binder) const override {
    View x = binder.input(input_);
    Shape shape = x.shape;
    ImageWindow geometry;
    if (is_conv()) {
      x = binder.dense_along(x, 1);
      const Window window = make_window(node_.attributes, x.shape, std::span(binder.input(weights_).shape).subspan(2));
      geometry = image_window(window, x);
      shape[1] = sizes_.groups * sizes_.outputs;
      for (size_t axis = 0; axis < window.size(); ++axis) shape[2 + axis] = window[axis].output;
    } else {
      const size_t last = x.rank() - 1;
      if (!x.is_dense_along(last) || !x.joint_stride(0, last)) x = binder.contiguous(x);
      geometry.axes[2].input = geometry.axes[2].output = size_between(x.shape, 0, last);
      geometry.strides[2] = x.joint_stride(0, last).value_or(0);
      shape.back() = sizes_.outputs;
    }
    const Axes order = is_conv() ? channels_last(shape.size()) : natural_order(shape.size());
    const auto emit_sums = [&](Sums& sums) {
      if (is_depthwise_) return emit("integer depthwise", IntegerDepthwise(geometry, sizes_.groups), binder, x, sums);
      const PackedMatrix weights = with_cheapest_kernel(simd_, packed_, geometry.output_pixels());
      emit(weights.kernel->name, IntegerConvolution(geometry, sizes_.groups, weights, binder.threads()), binder, x,
           sums);
    };
    if (expression_) {
      binder.set_output(0, expression_->bind_after(binder, {shape, order, RegisterEpilogue::kBias}, emit_sums));
      return true;
    }
    const View output = binder.allocate_output_rows(order);
    Sums sums = Sums::plain(output.permuted(order));
    emit_sums(sums);
    return true;
  }

 private:
  bool is_conv() const { return node_.is("ConvInteger"); }

  void pack_panels(const ByteColumns& filters, std::byte* packed) const {
    const int64_t panels = packed_.panel_count();
    for (int64_t index = 0; index < sizes_.groups * panels; ++index, packed += packed_.panel_stride) {
      check_cancellation();
      const Range cols = packed_.part(panels, index % panels);
      const int64_t first = index / panels * sizes_.outputs + cols.begin;
      ByteColumns some = filters;
      some.data += first * filters.column_stride;
      some.zeros += first;
      packed_.kernel->right->pack_bytes(some, packed_.at(packed).columns({0, cols.size()}), packed);
    }
  }

  template <class Convolution>
  void emit(std::string_view name, const Convolution& convolution, Binder& binder, const View& x, Sums& sums) const {
    const View& zero = binder.input(input_zero_);
    const View scales = binder.contiguous(binder.input(scales_));
    const Address shared = sums.share(binder, convolution.shared_bytes());
    sums.work.kernel = name;
    sums.work.reads.insert(sums.work.reads.end(), {x, zero, scales});
    sums.work.flops = convolution.flops();
    sums.work.weight_bytes = sizes_.groups * sizes_.outputs * sizes_.depth();
    sums.work.scratch_bytes = convolution.scratch_bytes();
    binder.emit(sums.work,
                [this, convolution, shared, is_signed = x.type == DataType::kInt8, input = x.address,
                 zero = zero.address, scales = scales.address, scale_step = scales.size() > 1 ? 1 : 0,
                 result = sums.address, stride = sums.row_stride, bound = sums.epilogue](const Frame& frame) {
                  const uint8_t zero_byte = input_zero_ < 0 ? 0 : *frame.at<uint8_t>(zero);
                  convolution.run(cores_of(simd_, frame),
                                  {.input = frame.at<uint8_t>(input),
                                   .is_signed = is_signed,
                                   .input_zero = is_signed ? static_cast<int8_t>(zero_byte) : zero_byte,
                                   .weights = packed_.data,
                                   .shared = frame.at<std::byte>(shared)},
                                  {.c = {frame.at(result), stride},
                                   .epilogue = expression_ ? bound.epilogue() : clamp_,
                                   .operands = bound.operands(frame),
                                   .output_stage = {.kind = output_stage_.kind,
                                                    .bias = bias_.data(),
                                                    .scales = scales_ < 0 ? &fixed_scale_ : frame.at(scales),
                                                    .scale_step = scale_step,
                                                    .divisor = output_stage_.quantization.scale,
                                                    .output_zero = output_stage_.quantization.zero}});
                });
  }

  const SimdKernels& simd_;
  const Node& node_;
  ResultForm output_stage_;
  Epilogue clamp_;  // For results that are not floats.
  std::optional<CpuExpression> expression_;
  FilterSizes sizes_;
  std::vector<int32_t> bias_;
  int input_;
  int weights_;
  int input_zero_;
  int scales_;
  float fixed_scale_;
  bool is_depthwise_;
  PackedMatrix packed_;  // Of the first group. Depthwise filters are not in its layout.
};

std::optional<FilterSizes> sizes_of(const Node& node, const Shape& weights) {
  if (element_count(weights) == 0) return std::nullopt;
  if (node.is("MatMulInteger"))
    return weights.size() == 2 ? std::optional(FilterSizes{1, weights[0], weights[1]}) : std::nullopt;
  const int64_t groups = node.attributes.as<ConvAttributes>().groups;
  if (weights.size() < 3 || weights.size() > 2 + kMostImageAxes || weights[0] % groups != 0) return std::nullopt;
  return FilterSizes{groups, weights[1], weights[0] / groups, size_between(weights, 2, weights.size())};
}

}  // namespace

std::unique_ptr<Kernel> lower_integer_gemm(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const IntegerGemmView parts(group);
  const Node& node = parts.gemm;
  const Constant* const weights = group.constant(node.input(1));
  if (!weights || !is_bytes(weights->type()) || !is_bytes(node.input(0)->info.type) || node.input(0) == node.input(1))
    return nullptr;
  const std::optional<FilterSizes> sizes = sizes_of(node, weights->shape());
  const Edge* const input_zero = node.input(2);
  if (!sizes || (input_zero && element_count(input_zero->info.static_shape().value_or(Shape{0})) != 1)) return nullptr;
  const ResultForm output_stage(group, parts);
  const auto zeros = for_each_channel(group, node.input(3), sizes->groups * sizes->outputs);
  auto bias = for_each_channel(group, parts.bias, sizes->groups * sizes->outputs);
  if (!zeros || !bias || !(output_stage.quantization.scale > 0) ||
      std::isunordered(output_stage.clamp.low, output_stage.clamp.high))
    return nullptr;
  std::optional<CpuExpression> expression;
  if (output_stage.kind == Kind::kFloats &&
      !expression.emplace(lowering, parts.scaled_sums).append(group, parts.epilogue))
    return nullptr;
  return std::make_unique<IntegerGemmKernel>(lowering, parts.scales, output_stage, std::move(expression), *sizes,
                                             *zeros, *std::move(bias));
}

}  // namespace ferrule::cpu
