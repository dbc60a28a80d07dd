#include "graph/value_info.h"

#include <algorithm>

#include "core/check.h"

namespace ferrule {

ValueInfo ValueInfo::of(const Value& value) {
  if (value.is_tensor()) return of(value.tensor().type(), value.tensor().shape());
  if (value.is_none()) return {.kind = ValueKind::kUnknown, .is_optional = true};
  if (value.is_map()) {
    return {.kind = ValueKind::kMap, .type = value.map_values().type(), .key_type = value.map_keys().type()};
  }
  if (value.items().empty()) return {.kind = ValueKind::kSequence};
  ValueInfo info = of(value.items().front()).without_shape();
  info.kind = info.kind == ValueKind::kMap ? ValueKind::kSequenceOfMaps : ValueKind::kSequence;
  return info;
}

ValueInfo ValueInfo::of(const ValueSpec& spec) {
  ValueInfo info{.kind = spec.kind, .is_optional = spec.is_optional, .type = spec.type, .key_type = spec.key_type};
  if (spec.kind == ValueKind::kTensor && spec.shape) {
    info.shape.emplace();
    for (const Dimension& dim : *spec.shape) info.shape->push_back(dim.size < 0 ? Dim() : Dim(dim.size));
  }
  return info;
}

std::optional<int> ValueInfo::rank() const {
  return shape ? std::optional(static_cast<int>(shape->size())) : std::nullopt;
}

Dim ValueInfo::dim(int64_t axis) const {
  if (!shape) return {};
  const auto count = static_cast<int64_t>(shape->size());
  return axis >= -count && axis < count ? (*shape)[axis < 0 ? axis + count : axis] : Dim();
}

Shape ValueInfo::sizes(std::string_view name) const {
  if (!shape) fail(ErrorCode::kInvalidArgument, "not even the rank of '{}' is known before it is computed", name);
  Shape result;
  for (const Dim& size : *shape) result.push_back(size.is_constant() ? size.value() : Dimension::kDynamic);
  return result;
}

ValueSpec spec_of(const ValueInfo& info, std::string name) {
  ValueSpec spec{std::move(name), info.kind, info.is_optional, info.type, info.key_type};
  if (info.shape) {
    spec.shape.emplace();
    for (const Dim& dim : *info.shape) spec.shape->push_back({dim.is_constant() ? dim.value() : Dimension::kDynamic});
  }
  return spec;
}

ValueInfo either(const ValueInfo& a, const ValueInfo& b) {
  ValueInfo info = (a.type == DataType::kUndefined ? b : a).without_shape();
  info.is_optional = a.is_optional || b.is_optional;
  if (a.shape && b.shape && a.shape->size() == b.shape->size()) {
    info.shape.emplace(a.shape->size());
    std::ranges::transform(*a.shape, *b.shape, info.shape->begin(),
                           [](const Dim& x, const Dim& y) { return x == y ? x : Dim(); });
  }
  return info;
}

std::string to_string(const ValueInfo& info) {
  if (info.is_plain_tensor()) return format_text("{}{}", info.type, info.shape ? to_string(*info.shape) : "");
  return ValueSpec{.kind = info.kind, .is_optional = info.is_optional, .type = info.type, .key_type = info.key_type}
      .type_name();
}

}  // namespace ferrule
