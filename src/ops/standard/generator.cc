// Operators that make a tensor from a description of it.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

std::vector<Edge*> expand_constant(const GraphBuilder& build, const Node& node) {
  check(node.attributes.size() == 1, "it must have exactly one attribute, but has {}", node.attributes.size());
  const auto to_tensor = []<class T>(const T& content) -> Tensor {
    if constexpr (std::is_same_v<T, Tensor>) {
      return content;
    } else if constexpr (std::is_arithmetic_v<T>) {
      return Tensor::scalar(content);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return Tensor::scalar(std::string_view(content));
    } else if constexpr (std::ranges::range<T>) {
      return Tensor::of({std::ssize(content)}, content);
    } else {
      fail(ErrorCode::kInvalidModel, "its attribute is not a value");
    }
  };
  return {build.constant(std::visit(to_tensor, node.attributes.begin()->content))};
}

const Tensor* fill_value(const Attributes& attributes) {
  return attributes.has("value") ? &attributes.tensor("value") : nullptr;
}

void constant_of_shape_rule(ShapeContext& context) {
  const Tensor* value = fill_value(context.attributes());
  context.set_type(0, value ? value->type() : DataType::kFloat32);
  if (value) check(value->size() == 1, "attribute 'value' must be a single value, but has shape {}", value->shape());
  const std::optional<Dims> shape = context.elements(0);
  if (shape) require_no_negative_size(*shape);
  context.output().shape = shape;
}

void constant_of_shape_kernel(KernelContext& context) {
  const Tensor* value = fill_value(context.attributes());
  fill(context.output(), value ? value->data() : nullptr);
}

int64_t checked_length(double length) {
  check(length < 0x1p62, "a range of {} elements is too long", length);
  return length > 0 ? static_cast<int64_t>(length) : 0;
}

Dim integer_range_length(const Dim& start, const Dim& limit, const Dim& delta) {
  check(delta != 0, "the step cannot be 0");
  if (start == 0 && delta == 1 && limit.symbol()) return limit;
  if (!start.is_constant() || !limit.is_constant() || !delta.is_constant()) return {};
  const auto [low, high] = delta.value() > 0 ? std::pair(start, limit) : std::pair(limit, start);
  if (high.value() <= low.value()) return 0;
  const auto distance = static_cast<uint64_t>(kMinus(high.value(), low.value()));
  const uint64_t length = (distance - 1) / static_cast<uint64_t>(kMagnitude(delta.value())) + 1;
  checked_length(static_cast<double>(length));
  return static_cast<int64_t>(length);
}

void range_rule(ShapeContext& context) {
  static constexpr std::array<std::string_view, 3> kNames{"the start", "the limit", "the step"};
  require_common_type(context, kNumbers, {1, 2});
  for (size_t i = 0; i < kNames.size(); ++i) require_single_value(context, i, kNames[i]);
  context.set_shape(0, Dims(1));
  if (is_integer(context.type(0))) {
    const auto element = [&](size_t i) { return single_element(context, i, kNames[i]); };
    context.set_shape(0, {integer_range_length(element(0), element(1), element(2))});
  } else if (context.value(0) && context.value(1) && context.value(2)) {
    const double delta = to_double(*context.value(2));
    check(delta != 0, "the step cannot be 0");
    double distance = to_double(*context.value(1)) - to_double(*context.value(0));
    if (context.type(0) != DataType::kFloat64) distance = static_cast<float>(distance);
    context.set_shape(0, {checked_length(std::ceil(distance / delta))});
  }
}

void range_kernel(KernelContext& context) {
  if (is_float(context.output().type())) {
    const double start = to_double(context.input(0));
    const double delta = to_double(context.input(2));
    return generate(context, context.output(), [&](int64_t i) { return start + static_cast<double>(i) * delta; });
  }
  compute_as(context, DataType::kInt64, context.output(), [&](Tensor& y) {
    const int64_t delta = to_int(context.input(2));
    const int64_t start = to_int(context.input(0));
    int64_t* const values = y.mutable_values<int64_t>().data();
    context.threads().for_ranges(y.size(), items_per_task(1), [=](int64_t begin, int64_t end, int /*worker*/) {
      const auto step = static_cast<uint64_t>(delta);
      uint64_t next = static_cast<uint64_t>(start) + static_cast<uint64_t>(begin) * step;
#pragma omp simd linear(next : step)
      for (int64_t i = begin; i < end; ++i) {
        values[i] = static_cast<int64_t>(next);
        next += step;
      }
    });
  });
}

void eye_like_rule(ShapeContext& context) {
  context.set_type(0, context.attributes().data_type("dtype", context.type(0)));
  context.set_shape(0, Dims(2));
  context.set_shape(0, context.shape(0, 2));
}

void eye_like_kernel(KernelContext& context) {
  const int64_t columns = context.output().dim(1);
  const int64_t diagonal = context.attributes().integer("k", 0);
  generate(context, context.output(), [&](int64_t i) { return i % columns - i / columns == diagonal ? 1 : 0; });
}

int hot_axis(const Attributes& attributes, size_t rank) { return normalize_axis(attributes.integer("axis", -1), rank); }

void one_hot_rule(ShapeContext& context) {
  context.set_type(0, context.type(2));
  require_class(context, 0, kNumbers);
  require_class(context, 1, kNumbers);
  require_single_value(context, 1, "the depth");
  require_shape(context, 2, {2}, "the values");
  Dim depth = context.value(1) ? to_int(*context.value(1)) : Dim();
  if (is_integer(context.type(1))) depth = single_element(context, 1, "the depth");
  check(!is_negative(depth), "the depth cannot be {}", depth);
  Dims shape = context.shape(0);
  shape.insert(shape.begin() + hot_axis(context.attributes(), shape.size() + 1), depth);
  context.set_shape(0, std::move(shape));
}

void one_hot_kernel(KernelContext& context) {
  Tensor& y = context.output();
  const auto indices = context.scratch_converted(context.input(0), DataType::kInt64).values<int64_t>();
  const size_t size = element_size(y.type());
  const auto* const values = raw_elements<std::byte>(context.input(2));
  fill(y, values);
  auto* const data = mutable_raw_elements<std::byte>(y);
  for_each_lane(context, y.shape(), hot_axis(context.attributes(), y.shape().size()), [&](const Lane& lane) {
    const int64_t index = indices[lane.within(1, 0)];
    if (index < -lane.length || index >= lane.length) return;
    std::copy_n(values + size, size, data + lane[normalize_index(index, lane.length)] * size);
  });
}

}  // namespace

void add_generator_ops(Registry& registry) {
  registry.add(
      {.name = "Constant",
       .inputs = 0,
       .attributes = "sparse_value value value_float value_floats value_int value_ints value_string value_strings",
       .expand = expand_constant});
  registry.add({.name = "ConstantOfShape",
                .attributes = "value",
                .shape_rule = constant_of_shape_rule,
                .kernel = constant_of_shape_kernel,
                .shape_inputs = {0}});
  registry.add({.name = "EyeLike",
                .attributes = "dtype k",
                .shape_rule = eye_like_rule,
                .kernel = eye_like_kernel,
                .traits = kReadsOnlyShapes});
  registry.add({.name = "OneHot",
                .inputs = 3,
                .attributes = "axis",
                .shape_rule = one_hot_rule,
                .kernel = one_hot_kernel,
                .shape_inputs = {1}});
  // Each element is computed afresh in double precision, which is as exact as any stash type asks for.
  registry.add({.name = "Range",
                .inputs = 3,
                .attributes = "stash_type",
                .shape_rule = range_rule,
                .kernel = range_kernel,
                .shape_inputs = {0, 1, 2}});
}

}  // namespace ferrule
