#pragma once

#include "core/narrow_float.h"
#include "ops/kernel_context.h"

namespace ferrule {

/// Converts between any of the numeric types, bool and string, as Cast does. `y` has as many elements as `x`.
void cast(KernelContext& context, const Tensor& x, Tensor& y, Rounding rounding = {});

}  // namespace ferrule
