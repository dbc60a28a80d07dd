#include "ops/fused/training_steps.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

// Of `(x - mean) / deviation * scale + bias`, where the mean may be left out.
Tensors normalized(const Backward& b, const Axes& axes, const Tensor& scale, bool is_centered) {
  const auto average = [&](const Tensor& values) {
    // An empty list would stand for all axes.
    return axes.empty() ? values : mean(values, axes, /*keepdim=*/true);
  };
  const Tensor centered = is_centered ? b.x() - average(b.x()) : b.x();
  const Tensor factor = 1 / sqrt(average(centered * centered) + b.attributes().as<NormalizationAttributes>().epsilon);
  const Tensor standard = centered * factor;
  const Tensor scaled = b.g() * scale;
  const Tensor across = scaled - standard * average(scaled * standard);
  return {(is_centered ? across - average(scaled) : across) * factor, b.g() * standard, b.g()};
}

template <bool kIsCentered>
Tensors over_last_axes(const Backward& b) {
  const Shape& shape = b.x().shape();
  const int64_t axis = b.axis<LayerNormalizationAttributes>();
  if (is_grad_enabled() || !b.suits_fused_kernels() || b.x(1).shape() != Shape(shape.begin() + axis, shape.end()))
    return normalized(b, axes_between(axis, b.x().rank()), b.x(1), kIsCentered);
  const Shape matrix{size_between(shape, 0, axis), b.x(1).size()};
  const Tensors results =
      own_ops(kNormalizationGradient,
              std::array{with_shape(b.x(), matrix), with_shape(b.g(), matrix), with_shape(b.x(1), {matrix[1]})},
              {{"epsilon", b.attributes().as<NormalizationAttributes>().epsilon}, {"is_centered", kIsCentered}}, 2);
  return {with_shape(results[0], shape), with_shape(sum(results[1], {0}), b.x(1).shape()), b.g()};
}

Tensors with_row_statistics(const Call& call) {
  const auto settings = call.attributes().as<LayerNormalizationAttributes>();
  const Axes axes = axes_between(call.axis<LayerNormalizationAttributes>(), call.x().rank());
  const Tensor x = call.x().type() == DataType::kFloat64 ? call.x() : cast(call.x(), DataType::kFloat32);
  const Tensor average = mean(x, axes, /*keepdim=*/true);
  const Tensor factor = 1 / sqrt(mean(square(x - average), axes, /*keepdim=*/true) + settings.epsilon);
  return {run(call.operation, call.inputs)[0], cast(average, settings.stash_type), cast(factor, settings.stash_type)};
}

// The channels of a group are one row of a layer normalization, which has the fused gradient.
Tensors in_groups(const Call& call, int64_t groups) {
  const Tensor& x = call.x();
  const int64_t length = size_between(x.shape(), 1, x.rank()) / std::max<int64_t>(groups, 1);
  const Tensor standard =
      op("LayerNormalization", {with_shape(x, {x.dim(0), groups, length}), filled(x.type(), {length}, 1, x.device())},
         {{"epsilon", call.attributes().as<NormalizationAttributes>().epsilon}});
  return {with_shape(standard, x.shape()) * along_channels(call.x(1), x) + along_channels(call.x(2), x)};
}

Tensors with_batch_statistics(const Call& call) {
  const auto settings = call.attributes().as<BatchNormalizationAttributes>();
  const BatchStatistics batch(call.x());
  const auto running = [&](size_t i, const Tensor& now) {
    return call.x(i) * settings.momentum + flatten(now) * (1 - settings.momentum);
  };
  return {batch.normalized(call.x(1), call.x(2), settings.epsilon), running(3, batch.average),
          running(4, batch.variance)};
}

Tensors by_channel(const Call& call) {
  if (call.attributes().as<BatchNormalizationAttributes>().is_training) return with_batch_statistics(call);
  const Tensor factor = call.x(1) / sqrt(call.x(4) + call.attributes().as<NormalizationAttributes>().epsilon);
  const auto per_channel = [&](const Tensor& values) {
    return cast(along_channels(values, call.x()), call.x().type());
  };
  return {call.x() * per_channel(factor) + per_channel(call.x(2) - call.x(3) * factor)};
}

Tensors of_unit_length(const Backward& b) {
  const auto [axis, power] = b.attributes().as<LpNormalizationAttributes>();
  const Tensor norm = op(power == 1 ? "ReduceL1" : "ReduceL2", {b.x(), ints({axis})});
  const Tensor slope = power == 1 ? op("Sign", {b.x().detach()}) : b.y();
  return {(b.g() - slope * sum(b.g() * b.y(), {axis}, /*keepdim=*/true)) / where(eq(norm, 0), HUGE_VAL, norm)};
}

Tensors rows_over_their_norms(const Call& call) {
  using enum NormalizerAttributes::Norm;
  const auto kind = call.attributes().as<NormalizerAttributes>().norm;
  const Tensor norm = op(kind == kMax ? "ReduceMax" : kind == kL1 ? "ReduceL1" : "ReduceL2", {call.x(), ints({-1})});
  return {cast(call.x() / where(eq(norm, 0), 1, norm), DataType::kFloat32)};
}

Tensors across_channels(const Call& call) {
  const Tensor& x = call.x();
  const auto [alpha, beta, bias, size] = call.attributes().as<LrnAttributes>();
  const Tensor squares = with_shape(square(x), {x.dim(0), 1, x.dim(1), size_between(x.shape(), 2, x.rank())});
  const Tensor means =
      op("AveragePool", {squares},
         {{"kernel_shape", Shape{size, 1}}, {"pads", Shape{(size - 1) / 2, 0, size / 2, 0}}, {"count_include_pad", 1}});
  return {x * pow(bias + alpha * with_shape(means, x.shape()), -beta)};
}

}  // namespace

void add_normalization_gradients(Gradients& table) {
  table["LayerNormalization"] = {.rule = over_last_axes<true>,
                                 .reads = kInputs,
                                 .parts = with_row_statistics,
                                 .most_outputs = 3,
                                 .has_rule = [](const Call& call) { return call.num_outputs == 1; }};
  table["RMSNormalization"] = {over_last_axes<false>, kInputs};
  table["InstanceNormalization"] = {.parts = [](const Call& call) { return in_groups(call, call.x().dim(1)); }};
  table["GroupNormalization"] = {.parts = [](const Call& call) {
    return in_groups(call, call.attributes().as<GroupNormalizationAttributes>().groups);
  }};
  table["BatchNormalization"] = {.parts = by_channel, .most_outputs = 3, .prefers_parts = true};
  table["LpNormalization"] = {of_unit_length, kBoth};
  table["Normalizer"] = {.parts = rows_over_their_norms};
  table["LRN"] = {.parts = across_channels};
}

}  // namespace ferrule::train
