#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/training_steps.h"
#include "ops/grouped_matmul.h"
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

// Every group is computed for every row, since which rows a group gets would make shapes depend on data.
Tensors in_all_groups(const Call& call) {
  const Tensor& weights = call.x(kGroupWeights);
  const bool is_transposed = call.attributes().as<GroupedMatMulAttributes>().transposes_b;
  Tensor all = matmul(call.x(kGroupRows), is_transposed ? transpose(weights) : weights);
  if (call.has(kGroupBias)) all = all + expand_dims(call.x(kGroupBias), 1);
  const Tensor& groups = call.x(kGroupIndices);
  return {gather(transpose(all, 0, 1), 1, expand(expand_dims(groups, 2), {groups.dim(0), groups.dim(1), all.dim(2)}))};
}

// With complete pivoting only the last pivot of a matrix that lacks one rank is 0, so its gradient is right too.
Tensors determinant_by_elimination(const Call& call) {
  const Shape batch(call.x().shape().begin(), call.x().shape().end() - 2);
  const int64_t count = element_count(batch);
  Tensor rest = with_shape(call.x(), {count, call.x().dim(-1), call.x().dim(-1)});
  Tensor result = filled(rest.type(), {count, 1, 1}, 1, rest.device());
  for (int64_t size = rest.dim(1); size > 1; --size) {
    const Tensor place = expand_dims(argmax(flatten(abs(rest.detach()), 1), 1, /*keepdim=*/true), 2);
    const Tensor row = op("Div", {place, Tensor::scalar(size)});
    for (const auto& [axis, chosen] : {std::pair(1, row), std::pair(2, place - row * size)}) {
      const Tensor all = with_shape(ints(natural_order(size)), axis == 1 ? Shape{size, 1} : Shape{size});
      const Tensor swapped = where(eq(all, 0), chosen, where(eq(all, chosen), 0, all));
      rest = gather(rest, axis, expand(swapped, rest.shape()));
      result = where(eq(chosen, 0), result, -result);
    }
    const Tensors rows = split(rest, {1, size - 1}, 1);
    const Tensors top = split(rows[0], {1, size - 1}, 2);
    const Tensors below = split(rows[1], {1, size - 1}, 2);
    result = result * top[0];
    rest = below[1] - below[0] / where(eq(top[0], 0), 1, top[0]) * top[1];
  }
  return {with_shape(rest.dim(1) == 0 ? result : result * rest, batch)};
}

}  // namespace

void add_gemm_gradients(Gradients& table) {
  table["Gemm"] = {general_product, kInputs};
  table["MatMul"] = {product, kInputs};
  table["GroupedMatMul"] = {.parts = in_all_groups};
  table["Det"] = {.parts = determinant_by_elimination};
  table["MatMulNBits"] = {with_quantized_weights, kInputs};
}

}  // namespace ferrule::train
