#include "ops/input_checks.h"

#include <algorithm>
#include <array>

#include "core/data_type.h"

namespace ferrule {
namespace {

unsigned class_of(DataType type) {
  if (is_float(type)) return kFloats;
  if (is_integer(type)) return kIntegers;
  if (type == DataType::kBool) return kBools;
  return type == DataType::kString ? kStrings : kComplexNumbers;
}

std::string describe_classes(unsigned classes) {
  static constexpr std::array kNames{"floating-point numbers", "integers", "bools", "strings", "complex numbers"};
  SmallVector<const char*> names;
  for (size_t bit = 0; bit < kNames.size(); ++bit) {
    if (((classes >> bit) & 1U) != 0) names.push_back(kNames[bit]);
  }
  return join(names, " or ");
}

bool has_known_type(const ShapeContext& context, size_t index) {
  return context.has_input(index) && context.type(index) != DataType::kUndefined;
}

const Dims* known_shape(const ShapeContext& context, size_t index) {
  return context.has_input(index) && context.input(index).shape ? &context.shape(index) : nullptr;
}

}  // namespace

bool is_in(DataType type, unsigned classes) { return (class_of(type) & classes) != 0; }

void require_class(const ShapeContext& context, size_t index, unsigned classes) {
  if (!has_known_type(context, index) || is_in(context.type(index), classes)) return;
  fail(ErrorCode::kInvalidArgument, "input {} must hold {}, but its type is {}", index, describe_classes(classes),
       context.type(index));
}

void require_type(const ShapeContext& context, size_t index, std::initializer_list<DataType> allowed) {
  if (!has_known_type(context, index) || std::ranges::find(allowed, context.type(index)) != allowed.end()) return;
  fail(ErrorCode::kInvalidArgument, "input {} must have type {}, but it has {}", index, join(allowed, " or "),
       context.type(index));
}

void require_common_type(const ShapeContext& context, unsigned classes, std::initializer_list<size_t> others) {
  require_class(context, 0, classes);
  for (const size_t other : others) context.require_same_type(0, other);
}

void require_shape(const ShapeContext& context, size_t index, const Dims& expected, std::string_view what) {
  const Dims* shape = known_shape(context, index);
  if (shape == nullptr) return;
  check(may_be_equal(*shape, expected), "{} must have shape {}, not {}", what, expected, *shape);
}

void require_single_value(const ShapeContext& context, size_t index, std::string_view what) {
  const Dims* shape = known_shape(context, index);
  if (shape) check(!differs(product(*shape), 1), "{} must be a single value, but has shape {}", what, *shape);
}

void require_broadcasts_to(const ShapeContext& context, size_t index, const Dims& target, std::string_view what) {
  const Dims* shape = known_shape(context, index);
  if (shape == nullptr) return;
  check(may_broadcast_to(*shape, target), "cannot broadcast {}, of shape {}, to {}", what, *shape, target);
}

const Dims& shape_of_least_rank(const ShapeContext& context, size_t index, size_t rank) {
  const Dims& shape = context.shape(index);
  check(shape.size() >= rank, "input {} must have rank {} or more, but its shape is {}", index, rank, shape);
  return shape;
}

Dim single_element(const ShapeContext& context, size_t index, std::string_view what) {
  require_class(context, index, kIntegers);
  require_single_value(context, index, what);
  const std::optional<Dims> elements = context.elements(index);
  return elements ? elements->front() : Dim();
}

void require_no_negative_size(const Dims& shape) {
  check(std::ranges::none_of(shape, is_negative), "the shape {} has a negative size", shape);
}

bool may_be_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& size, const Dim& other) { return !differs(size, other); });
}

bool may_broadcast_to(const Dims& shape, const Dims& target) {
  const auto fits = [](const Dim& size, const Dim& wanted) { return size == 1 || !differs(size, wanted); };
  return shape.size() <= target.size() && std::equal(shape.begin(), shape.end(), target.end() - shape.size(), fits);
}

Dim divide_evenly(const Dim& size, const Dim& parts, std::string_view what) {
  check(parts != 0 && !differs(size / parts * parts, size), "{}, {}, must be a multiple of {}", what, size, parts);
  return size / parts;
}

Axes normalize_axes(std::span<const int64_t> axes, size_t rank) {
  Axes result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    check(std::ranges::find(result, axis) == result.end(), "axis {} is listed twice", axis);
    result.push_back(axis);
  }
  return result;
}

int64_t count_attribute(const Attributes& attributes, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t count = fallback ? attributes.integer(name, *fallback) : attributes.integer(name);
  if (count < 1 || count > INT32_MAX) fail(ErrorCode::kInvalidModel, "attribute '{}' is out of range: {}", name, count);
  return count;
}

}  // namespace ferrule
