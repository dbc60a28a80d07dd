// Whether the 32-bit sums of an 8-bit GEMM are sure not to wrap.
#pragma once

#include "graph/graph.h"

namespace ferrule {

/// The largest magnitude of a sum of `depth` products of 8-bit integers, less their zero points.
constexpr int64_t largest_integer_sum(int64_t depth) { return std::min<int64_t>(depth, INT32_MAX) * 255 * 255; }

/// Whether `bias` is a constant of int32 that can be added to any sum of that depth. Quantizers clip a bias to the very
/// ends of its range where the weights are tiny.
bool can_add_to_integer_sums(const Edge& bias, int64_t depth);

}  // namespace ferrule
