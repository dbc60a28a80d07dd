// Operators that change the type of the elements.
#include "ops/standard/cast.h"

#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/parse.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

Rounding rounding_of(const Attributes& attributes) {
  return {.saturate = attributes.flag("saturate", true),
          .power = static_cast<Rounding::Power>(attributes.choice("round_mode", {"up", "down", "nearest"}))};
}

void cast_rule(ShapeContext& context) {
  constexpr unsigned kCastable = kNumbers | kBools | kStrings;
  const DataType to = data_type_from_code(context.attributes().integer("to"));
  context.set_type(0, to);
  require_class(context, 0, kCastable);
  check(is_in(to, kCastable), "cannot cast to {}", to);
  rounding_of(context.attributes());
  same_shape_rule(context);
  const std::optional<Dims>& elements = context.input(0).elements;
  if (!elements || (to != DataType::kInt64 && to != DataType::kInt32)) return;
  for (Dim& element : context.output().elements.emplace(*elements)) {
    if (to == DataType::kInt32 && !(element.is_constant() && std::in_range<int32_t>(element.value()))) element = {};
  }
}

template <class T>
std::string text_of(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number < 0 ? "-INF" : "INF";
  }
  return format_text("{}", number);
}

void cast_to_text(KernelContext& context, const Tensor& x, Tensor& y) {
  DataType type = x.type();
  if (is_narrow_float(type)) type = DataType::kFloat32;
  if (!is_float(type) && type != DataType::kUInt64) type = DataType::kInt64;
  const Tensor wide = context.scratch_converted(x, type);
  dispatch(Types<float, double, int64_t, uint64_t>{}, type, [&]<class T> {
    int64_t index = 0;
    for (const T number : wide.values<T>()) y.set_string(index++, text_of(number));
  });
}

std::string_view without_padding(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <class T>
bool parse_as(std::string_view text, void* target, DataType type, Rounding rounding) {
  const std::optional<T> number = parse_whole<T>(text);
  if (number) convert(&*number, kDataTypeOf<T>, target, type, 1, rounding);
  return number.has_value();
}

void cast_from_text(const Tensor& x, Tensor& y, Rounding rounding) {
  auto* target = mutable_raw_elements<std::byte>(y);
  for (const std::string_view original : x.values<std::string_view>()) {
    const std::string_view text = without_padding(original);
    // A double does not hold every 64-bit integer.
    const bool is_whole = is_integer(y.type()) && (parse_as<int64_t>(text, target, y.type(), rounding) ||
                                                   parse_as<uint64_t>(text, target, y.type(), rounding));
    check(is_whole || parse_as<double>(text, target, y.type(), rounding), "cannot read '{}' as a number", original);
    target += element_size(y.type());
  }
}

void cast_kernel(KernelContext& context) {
  cast(context, context.input(0), context.output(), rounding_of(context.attributes()));
}

std::vector<Edge*> expand_cast_like(const GraphBuilder& build, const Node& node) {
  Attributes attributes = node.attributes;
  attributes.set({"to", static_cast<int64_t>(node.input(1)->info.type)});
  return {build.op("Cast", {node.input(0)}, std::move(attributes))};
}

void bit_cast_rule(ShapeContext& context) {
  const DataType from = context.type(0);
  const DataType to = data_type_from_code(context.attributes().integer("to"));
  context.set_type(0, to);
  check(from != DataType::kString && to != DataType::kString, "strings have no bits to reinterpret");
  check(from == DataType::kUndefined || bit_width(from) == bit_width(to), "{} and {} differ in width", from, to);
  same_shape_rule(context);
}

void bit_cast_kernel(KernelContext& context) {
  Tensor& y = context.output();
  // Kernels rely on a bool being 0 or 1.
  const DataType bits = y.type() == DataType::kBool ? DataType::kUInt8 : y.type();
  convert(context.input(0).data(), bits, y.mutable_data(), y.type(), y.size());
}

}  // namespace

void cast(KernelContext& context, const Tensor& x, Tensor& y, Rounding rounding) {
  if (x.type() == y.type()) return store(x, y);
  if (y.type() == DataType::kString) return cast_to_text(context, x, y);
  if (x.type() == DataType::kString) return cast_from_text(x, y, rounding);
  convert(x.data(), x.type(), y.mutable_data(), y.type(), y.size(), rounding);
}

void add_cast_ops(Registry& registry) {
  registry.add({.name = "BitCast", .attributes = "to", .shape_rule = bit_cast_rule, .kernel = bit_cast_kernel});
  registry.add({.name = "Cast",
                .attributes = "round_mode saturate to",
                .shape_rule = cast_rule,
                .kernel = cast_kernel,
                .traits = kElementwise});
  registry.add({.name = "CastLike", .inputs = 2, .attributes = "round_mode saturate", .expand = expand_cast_like});
}

}  // namespace ferrule
