// Checks that shape rules share. Each passes an input that is omitted, and whatever is not known of one.
#pragma once

#include "ops/shape_context.h"

namespace ferrule {

enum TypeClass : uint8_t {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kStrings = 8,
  kComplexNumbers = 16,
  kNumbers = kFloats | kIntegers,
};

bool is_in(DataType type, unsigned classes);

/// The input's type is in one of the `classes`.
void require_class(const ShapeContext& context, size_t index, unsigned classes);
void require_type(const ShapeContext& context, size_t index, std::initializer_list<DataType> allowed);
/// Each of `others` has the type of input 0, which is in one of the `classes`.
void require_common_type(const ShapeContext& context, unsigned classes, std::initializer_list<size_t> others);

// In these, `what` names the input in the message, as in "the bias".
void require_shape(const ShapeContext& context, size_t index, const Dims& expected, std::string_view what);
void require_single_value(const ShapeContext& context, size_t index, std::string_view what);
/// The input broadcasts to `target` without making it larger.
void require_broadcasts_to(const ShapeContext& context, size_t index, const Dims& target, std::string_view what);

/// The input's shape, after checking that it has at least `rank` axes. Ends the rule if it is not known.
const Dims& shape_of_least_rank(const ShapeContext& context, size_t index, size_t rank);
/// The only element of an integer input, as a size.
Dim single_element(const ShapeContext& context, size_t index, std::string_view what);

/// Of two sizes that must be equal, the one of which more is known.
inline Dim better_known(const Dim& a, const Dim& b) { return b.is_constant() || a.is_unknown() ? b : a; }
inline bool is_negative(const Dim& size) { return size.is_constant() && size.value() < 0; }
/// Throws if a shape that the model asks for has a size that is known to be negative.
void require_no_negative_size(const Dims& shape);
/// Both hold unless what is known of the sizes rules it out.
bool may_be_equal(const Dims& a, const Dims& b);
bool may_broadcast_to(const Dims& shape, const Dims& target);
/// `size / parts`. Throws if it provably leaves a remainder.
Dim divide_evenly(const Dim& size, const Dim& parts, std::string_view what);
/// Maps each axis to [0, rank). Throws if one is out of range or is listed twice.
Axes normalize_axes(std::span<const int64_t> axes, size_t rank);
/// An integer attribute that counts something. Throws unless it is in [1, INT32_MAX].
int64_t count_attribute(const Attributes& attributes, std::string_view name, std::optional<int64_t> fallback = {});

}  // namespace ferrule
