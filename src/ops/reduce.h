// Which axes a Reduce operator reduces.
#pragma once

#include "graph/attributes.h"

namespace ferrule {

/// A flag for each axis of the data. `axes` is the operator's second input, or null. Reads `noop_with_empty_axes`.
SmallVector<bool> reduced_axes(const Attributes& attributes, size_t rank, const Tensor* axes);

}  // namespace ferrule
