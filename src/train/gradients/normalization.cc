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
  return normalized(b, axes_between(b.axis<LayerNormalizationAttributes>(), b.x().rank()), b.x(1), kIsCentered);
}

Tensors over_each_channel(const Backward& b) {
  const Tensor scale = along_channels(b.x(1), b.x());
  Tensors results = normalized(b, axes_between(2, b.x().rank()), scale, true);
  for (const size_t i : {1, 2}) results[i] = flatten(sum_to(results[i], scale.shape()));
  return results;
}

Tensors with_given_statistics(const Call& call) {
  const Tensor factor = call.x(1) / sqrt(call.x(4) + call.attributes().as<NormalizationAttributes>().epsilon);
  const auto per_channel = [&](const Tensor& values) {
    return cast(along_channels(values, call.x()), call.x().type());
  };
  return {call.x() * per_channel(factor) + per_channel(call.x(2) - call.x(3) * factor)};
}

}  // namespace

void add_normalization_gradients(Gradients& table) {
  table["LayerNormalization"] = {over_last_axes<true>, kInputs};
  table["RMSNormalization"] = {over_last_axes<false>, kInputs};
  table["InstanceNormalization"] = {over_each_channel, kInputs};
  table["BatchNormalization"] = {.parts = with_given_statistics,
                                 .covers = [](const Attributes& given) { return !given.flag("training_mode"); }};
}

}  // namespace ferrule::train
