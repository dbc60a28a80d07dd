#pragma once

#include <optional>
#include <string>

#include "ferrule/model_info.h"
#include "ferrule/value.h"
#include "graph/dim.h"

namespace ferrule {

/// What is known of a value before it is computed.
struct ValueInfo {
  /// Integer tensors up to this size may be shapes, so their elements are tracked.
  static constexpr int64_t kMostElements = 16;

  ValueKind kind = ValueKind::kTensor;
  bool is_optional = false;
  DataType type = DataType::kUndefined;      ///< Of the tensor, a sequence's tensors, or a map's values.
  DataType key_type = DataType::kUndefined;  ///< Of a map's keys.
  std::optional<Dims> shape{};               ///< Of a tensor whose rank is known.
  std::optional<Dims> elements{};            ///< Of a small int32 or int64 tensor, in row-major order.

  static ValueInfo of(DataType type, const Shape& shape) { return {.type = type, .shape = to_dims(shape)}; }
  static ValueInfo of(const Value& value);
  /// Named dimensions become unknown: real models give one name to sizes that differ.
  static ValueInfo of(const ValueSpec& spec);

  /// A tensor that is always there.
  bool is_plain_tensor() const { return kind == ValueKind::kTensor && !is_optional; }
  std::optional<int> rank() const;
  /// The size of an axis, which may be negative. Unknown if there is no such axis.
  Dim dim(int64_t axis) const;
  /// The shape, if every size is constant.
  std::optional<Shape> static_shape() const { return shape ? to_shape(*shape) : std::nullopt; }
  /// The shape, with -1 for each size that is not constant. Throws, naming `name`, if the rank is not known.
  Shape sizes(std::string_view name) const;
  /// The kind and the types alone.
  ValueInfo without_shape() const {
    return {.kind = kind, .is_optional = is_optional, .type = type, .key_type = key_type};
  }
};

/// The reverse of `ValueInfo::of`.
ValueSpec spec_of(const ValueInfo& info, std::string name = {});

/// What holds for a value that may be either of two.
ValueInfo either(const ValueInfo& a, const ValueInfo& b);

/// As in "float[?,384]".
std::string to_string(const ValueInfo& info);

}  // namespace ferrule
