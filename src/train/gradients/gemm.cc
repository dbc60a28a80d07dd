#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/training_steps.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensor gemm(const Tensor& a, bool transposes_a, const Tensor& b, bool transposes_b, float alpha) {
  return op("Gemm", {a, b}, {{"transA", transposes_a}, {"transB", transposes_b}, {"alpha", alpha}});
}

Tensors general_product(const Backward& b) {
  const auto [alpha, beta, transposes_a, transposes_b] = b.attributes().as<GemmAttributes>();
  const Tensor g = b.g();
  Tensors results{{}, {}, beta == 1 ? g : g * beta};
  if (b.wants(0))
    results[0] =
        transposes_a ? gemm(b.x(1), transposes_b, g, true, alpha) : gemm(g, false, b.x(1), !transposes_b, alpha);
  if (b.wants(1))
    results[1] =
        transposes_b ? gemm(g, true, b.x(0), transposes_a, alpha) : gemm(b.x(0), !transposes_a, g, false, alpha);
  return results;
}

Tensor as_rows(const Tensor& x) { return with_shape(x, {size_between(x.shape(), 0, x.rank() - 1), x.dim(-1)}); }

Tensors product(const Backward& b) {
  // A vector counts as a matrix of one row on the left, and of one column on the right.
  const Tensor left = b.x(0).rank() == 1 ? expand_dims(b.x(0), 0) : b.x(0);
  const Tensor right = b.x(1).rank() == 1 ? expand_dims(b.x(1), 1) : b.x(1);
  Tensor g = b.x(1).rank() == 1 ? expand_dims(b.g(), -1) : b.g();
  if (b.x(0).rank() == 1) g = expand_dims(g, -2);
  Tensors results(2);
  if (b.wants(0)) results[0] = with_shape(sum_to(matmul(g, transpose(right)), left.shape()), b.x(0).shape());
  if (!b.wants(1)) return results;
  if (right.rank() > 2) {
    results[1] = matmul(transpose(left), g);
  } else if (right.is_contiguous()) {
    results[1] = with_shape(matmul(transpose(as_rows(left)), as_rows(g)), b.x(1).shape());
  } else {
    // Weights that were transposed get their gradient in their own layout.
    results[1] = with_shape(transpose(matmul(transpose(as_rows(g)), as_rows(left))), b.x(1).shape());
  }
  return results;
}

Tensors with_quantized_weights(const Backward& b) {
  using enum BlockQuantizedMatrix::Input;
  if (b.wants(kScales) || b.wants(kZeros)) fail(ErrorCode::kUnsupported, "the scales of MatMulNBits have no gradient");
  Tensors results(kBias + 1);
  results[kBias] = b.g();
  if (!b.wants(kActivations)) return results;
  const auto widened = [&](size_t i) { return is_float(b.x(i).type()) ? cast(b.x(i), DataType::kFloat32) : b.x(i); };
  const Tensor weights =
      own_op(kDequantizeBlocks, {b.g().detach(), b.x(kQuants), widened(kScales), widened(kZeros), b.x(kBlockIndices)},
             BlockQuantizedMatrix::of(b.attributes()).attributes());
  results[kActivations] = matmul(cast(b.g(), DataType::kFloat32), weights);
  return results;
}

}  // namespace

void add_gemm_gradients(Gradients& table) {
  table["Gemm"] = {general_product, kInputs};
  table["MatMul"] = {product, kInputs};
  table["MatMulNBits"] = {with_quantized_weights, kInputs};
}

}  // namespace ferrule::train
