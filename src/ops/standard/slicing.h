// Cutting tensors along an axis and joining them, for the operators on sequences and for loops.
#pragma once

#include <span>

#include "ops/kernel_context.h"

namespace ferrule {

/// A copy of `count` positions of `axis`, from `start` on.
Tensor cut(const Tensor& tensor, size_t axis, int64_t start, int64_t count);
/// A copy of one position of `axis`, without that axis.
Tensor cut_one(const Tensor& tensor, size_t axis, int64_t position);
/// Joins one or more tensors along an axis that they have, or along a new one. Throws if they do not fit together.
Tensor concatenate(const KernelContext& context, std::span<const Value> parts, int64_t axis, bool new_axis);

}  // namespace ferrule
