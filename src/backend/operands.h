// What every device asks of the operands of GEMMs and of elementwise operators.
#pragma once

#include <span>

#include "backend/binder.h"
#include "ops/einsum.h"

namespace ferrule {

/// Matrices lie in the last two axes of a view, and the axes before those are their batch.
inline int64_t rows_of(const View& matrices) { return matrices.shape[matrices.rank() - 2]; }
inline Shape batch_of(const View& matrices) { return {matrices.shape.begin(), matrices.shape.end() - 2}; }
/// The batch to which those of both broadcast.
Shape common_batch(const View& a, const View& b);
Shape with_matrix(Shape batch, int64_t rows, int64_t cols);

/// An operand of an Einsum as the matrices of its GEMM, which may take a copy.
View as_matrices(Binder& binder, const View& operand, const EinsumGemm::Factor& factor);

/// Without the repeats that a broadcast makes.
int64_t distinct_elements(const View& view);
/// The order of the largest of the views, which have been broadcast to `shape`. A result that lies so keeps the
/// channels last from one convolution to the next.
Axes order_of_largest(std::span<const View> operands, const Shape& shape);

}  // namespace ferrule
