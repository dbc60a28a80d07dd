#include "ferrule/nn_functions.h"

#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "train/formulas.h"
#include "train/random.h"
#include "train/step_trace.h"

namespace ferrule::nn {

using namespace train;

namespace {

Shape for_both_axes(const Shape& values, std::string_view name) {
  check(values.size() == 1 || values.size() == 2, "{} is {}, but needs one number or two", name, values);
  return {values.front(), values.back()};
}

Attributes window_attributes(const Shape& stride, const Shape& padding, const Shape& dilation) {
  const Shape pads = for_both_axes(padding, "padding");
  return {{"strides", for_both_axes(stride, "stride")},
          {"pads", Shape{pads[0], pads[1], pads[0], pads[1]}},
          {"dilations", for_both_axes(dilation, "dilation")}};
}

// One image may come without a batch axis.
Tensor on_images(std::string_view op_type, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 const Attributes& attributes) {
  check(x.rank() == 3 || x.rank() == 4, "{} needs [batch, channels, height, width], but is given {}", op_type,
        x.shape());
  if (x.rank() == 4) return op(op_type, {x, weight, bias}, attributes);
  return squeeze(op(op_type, {expand_dims(x, 0), weight, bias}, attributes), {0});
}

Attributes conv_attributes(const ConvOptions& options) {
  Attributes attributes = window_attributes(options.stride, options.padding, options.dilation);
  attributes.set({"group", options.groups});
  return attributes;
}

Attributes pool_attributes(const Shape& kernel_size, const PoolOptions& options) {
  Attributes attributes =
      window_attributes(options.stride.empty() ? kernel_size : options.stride, options.padding, options.dilation);
  attributes.set({"kernel_shape", for_both_axes(kernel_size, "kernel_size")});
  attributes.set({"ceil_mode", options.ceil_mode});
  return attributes;
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::kNone ? losses : reduction == Reduction::kSum ? sum(losses) : mean(losses);
}

Tensor or_else(const Tensor& given, const Shape& shape, double value, const Tensor& like) {
  return is_defined(given) ? given : full(shape, value, {like.type(), like.device()});
}

// ONNX counts a negative index from the end, which would hide a label such as -1. Looking at those on a device would
// mean waiting for it. A compiled step moves them out of range, where its kernels refuse them.
Tensor without_negative(const Tensor& indices, std::string_view role, std::optional<int64_t> ignored = {}) {
  if (!indices.device().is_cpu() || !is_integer(indices.type())) return indices;
  if (StepTrace::active()) {
    const Tensor given = cast(indices, DataType::kInt64);
    return where(op("And", {given < 0, ne(given, ignored.value_or(0))}), INT32_MIN, given);
  }
  const Tensor wide = converted(bare(indices).contiguous(), DataType::kInt64);
  for (const int64_t index : wide.values<int64_t>())
    check(index >= 0 || index == ignored, "the {} {} is out of range", role, index);
  return indices;
}

// The inputs that each output reads, and the outputs that each input reaches.
std::pair<double, double> fans_of(const Tensor& weight) {
  check(weight.rank() >= 2, "a weight of shape {} has no inputs and outputs to count", weight.shape());
  const int64_t taps = size_between(weight.shape(), 2, weight.rank());
  return {weight.dim(1) * taps, weight.dim(0) * taps};
}

double xavier_deviation(const Tensor& weight, double gain) {
  const auto [inputs, outputs] = fans_of(weight);
  return gain * std::sqrt(2 / (inputs + outputs));
}

double kaiming_deviation(const Tensor& weight, double slope) {
  return std::sqrt(2 / (1 + slope * slope) / fans_of(weight).first);
}

void fill_uniform(const Tensor& weight, double deviation) {
  assign(weight, (2 * rand(weight.shape(), {weight.type()}) - 1) * (std::sqrt(3) * deviation));
}

void fill_normal(const Tensor& weight, double deviation) {
  assign(weight, randn(weight.shape(), {weight.type()}) * deviation);
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (x.rank() == 2) return op("Gemm", {x, weight, bias}, {{"transB", 1}});
  const Tensor product = matmul(x, transpose(weight));
  return is_defined(bias) ? product + bias : product;
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  check(for_both_axes(options.output_padding, "output_padding") == Shape{0, 0},
        "only a transposed convolution has output_padding");
  return on_images("Conv", x, weight, bias, conv_attributes(options));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  Attributes attributes = conv_attributes(options);
  attributes.set({"output_padding", for_both_axes(options.output_padding, "output_padding")});
  return on_images("ConvTranspose", x, weight, bias, attributes);
}

Tensor max_pool2d(const Tensor& x, const Shape& kernel_size, const PoolOptions& options) {
  return on_images("MaxPool", x, {}, {}, pool_attributes(kernel_size, options));
}

Tensor avg_pool2d(const Tensor& x, const Shape& kernel_size, const PoolOptions& options) {
  Attributes attributes = pool_attributes(kernel_size, options);
  attributes.set({"count_include_pad", options.count_include_pad});
  return on_images("AveragePool", x, {}, {}, attributes);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, const BatchNormOptions& options) {
  const Shape channels{x.dim(1)};
  const Tensor scale = or_else(weight, channels, 1, x);
  const Tensor offset = or_else(bias, channels, 0, x);
  check(scale.shape() == channels, "the input {} does not have the {} channels of the weights", x.shape(),
        scale.size());
  if (!training) {
    return op("BatchNormalization", {x, scale, offset, running_mean, running_var},
              {{"epsilon", static_cast<float>(options.eps)}});
  }
  const auto count = static_cast<double>(x.dim(0) * size_between(x.shape(), 2, x.rank()));
  check(count > 1, "training needs more than one value for each channel, but the input is {}", x.shape());
  const BatchStatistics batch(x);
  if (is_defined(running_mean)) {
    const NoGrad no_grad;
    assign(running_mean, running_mean + options.momentum * (flatten(batch.average) - running_mean));
    assign(running_var,
           running_var + options.momentum * (flatten(batch.variance) * (count / (count - 1)) - running_var));
  }
  return batch.normalized(scale, offset, options.eps);
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const int64_t axis = x.rank() - std::ssize(normalized_shape);
  check(axis >= 0 && Shape(x.shape().begin() + axis, x.shape().end()) == normalized_shape,
        "the input {} does not end in the normalized shape {}", x.shape(), normalized_shape);
  return op("LayerNormalization", {x, or_else(weight, normalized_shape, 1, x), bias},
            {{"axis", axis}, {"epsilon", static_cast<float>(eps)}});
}

Tensor dropout(const Tensor& x, double probability, bool training) {
  check(probability >= 0 && probability <= 1, "the probability of dropout is {}, but must be from 0 to 1", probability);
  if (!training || probability == 0) return x;
  return x * random_mask(x.shape(), probability, probability == 1 ? 0 : 1 / (1 - probability), {x.type(), x.device()});
}

Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  Tensor rows = index_select(weight, 0, without_negative(indices, "index"));
  if (!padding_idx || !rows.requires_grad()) return rows;
  const int64_t padding = *padding_idx < 0 ? *padding_idx + weight.dim(0) : *padding_idx;
  return where(expand_dims(eq(indices, static_cast<double>(padding)), -1), rows.detach(), rows);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction) {
  // Broadcasting [n, 1] with [n] would give a loss that looks right and is not.
  check(prediction.shape() == target.shape(), "the prediction has the shape {}, but the target has {}",
        prediction.shape(), target.shape());
  return reduced(square(prediction - target), reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  if (logits.rank() == 1) return squeeze(cross_entropy(expand_dims(logits, 0), expand_dims(target, 0), options));
  const Tensor logs = log_softmax(logits, 1);
  if (is_float(target.type())) {
    check(target.shape() == logits.shape(),
          "a target of floats must have the logits' shape {}, but has {}; the numbers of "
          "classes are integers",
          logits.shape(), target.shape());
    const Tensor weighted = is_defined(options.weight) ? target * along_channels(options.weight, logits) : target;
    return reduced(-sum(logs * weighted, {1}), options.reduction);
  }
  const Tensor classes = cast(without_negative(target, "class", options.ignore_index), DataType::kInt64);
  constexpr std::array kReductions{"none", "sum", "mean"};
  return op(
      "NegativeLogLikelihoodLoss", {logs, classes, options.weight},
      {{"ignore_index", options.ignore_index}, {"reduction", kReductions.at(static_cast<size_t>(options.reduction))}});
}

void xavier_uniform(const Tensor& weight, double gain) { fill_uniform(weight, xavier_deviation(weight, gain)); }
void xavier_normal(const Tensor& weight, double gain) { fill_normal(weight, xavier_deviation(weight, gain)); }
void kaiming_uniform(const Tensor& weight, double slope) { fill_uniform(weight, kaiming_deviation(weight, slope)); }
void kaiming_normal(const Tensor& weight, double slope) { fill_normal(weight, kaiming_deviation(weight, slope)); }

}  // namespace ferrule::nn
