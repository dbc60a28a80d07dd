#include "ops/fused/gradients.h"

#include <cmath>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/fused/fused.h"
#include "ops/kernel_tools.h"
#include "ops/pointwise_writer.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

void select_rule(ShapeContext& context) {
  context.require_same_type(0, 1);
  context.require_same_type(0, 2);
  context.set_shape(0, broadcast(broadcast(context.shape(0), context.shape(1)), context.shape(2)));
}

void select_kernel(KernelContext& context) {
  const Shape& shape = context.output().shape();
  std::array<Strides, 3> strides;
  for (size_t i = 0; i < strides.size(); ++i) strides[i] = broadcast_strides(context.input(i).shape(), shape);
  dispatch(FloatTypes{}, context.input(0).type(), [&]<class T> {
    T* result = context.output().mutable_values<T>().data();
    const std::array operands{context.input(0).values<T>(), context.input(1).values<T>(), context.input(2).values<T>()};
    for_each_row(shape, strides, [&](const StridedRow& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        const auto operand = [&](size_t k) { return operands[k][row.offsets[k] + i * row.steps[k]]; };
        *result++ = operand(operand(0) != 0 ? 1 : 2);
      }
    });
  });
}

// Checks an image and the gradient of a window's output, and gives their shapes.
std::pair<Shape, Shape> checked_shapes(ShapeContext& context) {
  context.require_same_type(0, 1);
  const std::optional<Shape> image = context.input(0).static_shape();
  const std::optional<Shape> gradient = context.input(1).static_shape();
  if (!image || !gradient) ShapeContext::give_up();
  gradient_window(context.attributes(), *image, *gradient);
  return {*image, *gradient};
}

void weight_gradient_rule(ShapeContext& context) {
  const auto [image, gradient] = checked_shapes(context);
  const int64_t groups = context.attributes().as<ConvAttributes>().groups;
  check(groups > 0 && image[1] % groups == 0 && gradient[1] % groups == 0, "the channels do not make {} groups",
        groups);
  Shape weights{gradient[1], image[1] / groups};
  for (const int64_t taps : context.attributes().as<WindowAttributes>().kernel_shape) weights.push_back(taps);
  context.set_shape(0, to_dims(weights));
}

void max_pool_gradient_rule(ShapeContext& context) {
  const auto [image, gradient] = checked_shapes(context);
  check(image[1] == gradient[1], "the gradient {} has other channels than the input {}", gradient, image);
  context.set_shape(0, to_dims(image));
}

/// Where in a plane of the image each tap of each position lies.
class Taps {
 public:
  explicit Taps(const KernelContext& context)
      : window_(gradient_window(context.attributes(), context.input(0).shape(), context.input(1).shape())) {
    for (const WindowAxis& axis : window_) {
      plane *= axis.input;
      positions *= axis.output;
      count *= axis.taps;
    }
  }

  /// kNoSource in the padding.
  int64_t offset(int64_t position, int64_t tap) const {
    return input_offset(window_, position, tap).value_or(kNoSource);
  }

  int64_t plane = 1;
  int64_t positions = 1;
  int64_t count = 1;

 private:
  Window window_;
};

void weight_gradient_kernel(KernelContext& context) {
  const Taps taps(context);
  const int64_t batch = context.input(0).dim(0);
  const int64_t channels = context.input(0).dim(1);
  const int64_t outputs = context.output().dim(0);
  const int64_t inputs = context.output().dim(1);
  dispatch(FloatTypes{}, context.input(0).type(), [&]<class T> {
    const std::span image = context.input(0).values<T>();
    const std::span gradient = context.input(1).values<T>();
    const std::span result = context.output().mutable_values<T>();
    for_each_item(context, std::ssize(result), batch * taps.positions, [&](int64_t index, int) {
      const int64_t output = index / taps.count / inputs;
      const int64_t channel = output * (channels / inputs) / outputs * inputs + index / taps.count % inputs;
      double sum = 0;
      for (int64_t position = 0; position < taps.positions; ++position) {
        const int64_t offset = taps.offset(position, index % taps.count);
        for (int64_t n = 0; offset != kNoSource && n < batch; ++n) {
          sum += gradient[(n * outputs + output) * taps.positions + position] *
                 image[(n * channels + channel) * taps.plane + offset];
        }
      }
      result[index] = static_cast<T>(sum);
    });
  });
}

void max_pool_gradient_kernel(KernelContext& context) {
  const Taps taps(context);
  fill(context.output());
  dispatch(FloatTypes{}, context.input(0).type(), [&]<class T> {
    const std::span gradient = context.input(1).values<T>();
    const std::span result = context.output().mutable_values<T>();
    for_each_item(context, std::ssize(result) / taps.plane, taps.positions * taps.count, [&](int64_t plane, int) {
      const std::span image = context.input(0).values<T>().subspan(plane * taps.plane);
      for (int64_t position = 0; position < taps.positions; ++position) {
        int64_t best = kNoSource;
        for (int64_t tap = 0; tap < taps.count; ++tap) {
          const int64_t offset = taps.offset(position, tap);
          if (offset != kNoSource && (best == kNoSource || image[offset] > image[best] || std::isnan(image[offset])))
            best = offset;
        }
        if (best != kNoSource) result[plane * taps.plane + best] += gradient[plane * taps.positions + position];
      }
    });
  });
}

}  // namespace

Window gradient_window(const Attributes& attributes, const Shape& image, const Shape& gradient) {
  Window window = make_window(attributes, image, attributes.as<WindowAttributes>().kernel_shape);
  bool fits = gradient.size() == image.size() && gradient[0] == image[0];
  for (size_t i = 0; fits && i < window.size(); ++i) {
    fits = gradient[2 + i] <= window[i].output;
    window[i].output = gradient[2 + i];
  }
  check(fits, "the gradient {} does not fit the input {}", gradient, image);
  return window;
}

void add_gradient_ops(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kSelect,
                .inputs = 3,
                .shape_rule = select_rule,
                .kernel = select_kernel,
                .traits = kWidens | kDiscontinuous,
                .pointwise = {write_select}});
  registry.add({.domain = kFusedDomain,
                .name = kConvWeightGradient,
                .inputs = 2,
                .attributes = typed<ConvAttributes>,
                .shape_rule = weight_gradient_rule,
                .kernel = weight_gradient_kernel,
                .traits = kWidens});
  registry.add({.domain = kFusedDomain,
                .name = kMaxPoolGradient,
                .inputs = 2,
                .attributes = typed<MaxPoolAttributes>,
                .shape_rule = max_pool_gradient_rule,
                .kernel = max_pool_gradient_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
