#pragma once

#include <cstdint>
#include <string>

#include "ferrule/export.h"
#include "ferrule/small_vector.h"

namespace ferrule {

/// The size of each axis, outermost first. A scalar has none.
using Shape = SmallVector<int64_t>;

/// The distance between neighbours along each axis, in elements.
using Strides = SmallVector<int64_t>;

/// The product of the sizes. Throws if one is negative or the product overflows.
FERRULE_API int64_t element_count(std::span<const int64_t> shape);

/// As in "[1,3,224,224]".
FERRULE_API std::string to_string(const Shape& shape);

}  // namespace ferrule
