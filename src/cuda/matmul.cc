// MatMul, Gemm and Einsum, on cuBLASLt. A row-major GEMM is the column-major GEMM of the transposes, in reverse.
#include "backend/operands.h"
#include "cuda/gemm.h"

namespace ferrule::cuda {
namespace {

struct Operand {
  GemmCall::Layout layout;
  bool is_transposed;
};

// The layout whose op() is the transpose of the matrices, if their strides allow one.
std::optional<Operand> layout_of(const View& matrices) {
  const size_t row_axis = matrices.rank() - 2;
  const int64_t rows = matrices.shape[row_axis];
  const int64_t cols = matrices.shape.back();
  const int64_t row_stride = rows == 1 ? cols : matrices.strides[row_axis];
  const int64_t col_stride = cols == 1 ? rows : matrices.strides.back();
  const std::optional<int64_t> batch_stride =
      element_count(batch_of(matrices)) == 1 ? 0 : matrices.joint_stride(0, row_axis);
  if (!batch_stride || *batch_stride < 0) return std::nullopt;
  if (matrices.is_dense_along(row_axis + 1) && row_stride >= cols)
    return {{{cols, rows, row_stride, *batch_stride}, false}};
  if (matrices.is_dense_along(row_axis) && col_stride >= rows) return {{{rows, cols, col_stride, *batch_stride}, true}};
  return std::nullopt;
}

View as_operand(Binder& binder, const View& matrices, const Shape& batch) {
  const Shape shape = with_matrix(batch, rows_of(matrices), matrices.shape.back());
  if (layout_of(matrices.broadcast(shape))) return matrices.broadcast(shape);
  const View dense = binder.contiguous(matrices).broadcast(shape);
  return layout_of(dense) ? dense : binder.contiguous(dense);
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const Lowering& lowering, Expression expression)
      : expression_(std::move(expression)),
        weights_(lowering, expression_, natural_order(lowering.group.first().input(1)->info.rank().value())),
        precision_(lowering.precision()),
        a_(lowering.group.position(lowering.group.first().input(0))),
        b_(lowering.group.position(lowering.group.first().input(1))),
        transposes_a_(lowering.group.first().attributes.as<GemmAttributes>().transposes_a),
        transposes_b_(lowering.group.first().attributes.as<GemmAttributes>().transposes_b) {}

  bool has_packed(size_t input) const override { return weights_.is_input(input); }

  bool bind(Binder& binder) const override {
    View a = binder.input(a_);
    View b = weights_.view(binder, b_);
    if (transposes_a_) a = a.permuted({1, 0});
    if (transposes_b_) b = b.permuted({1, 0});
    const bool has_rows = a.rank() > 1;
    const bool has_cols = b.rank() > 1;
    if (!has_rows) a = binder.reshaped(a, {1, a.shape[0]});
    if (!has_cols) b = binder.reshaped(b, {b.shape[0], 1});
    Shape shape = common_batch(a, b);
    if (has_rows) shape.push_back(rows_of(a));
    if (has_cols) shape.push_back(b.shape.back());
    binder.set_output(0, emit_matmul(binder, precision_, a, b, shape, {binder, expression_}));
    return true;
  }

 private:
  Expression expression_;
  PackedWeights weights_;
  GemmPrecision precision_;
  int a_;
  int b_;
  bool transposes_a_;
  bool transposes_b_;
};

}  // namespace

std::span<const Opcode> gemm_activations(TensorCores tensor_cores) {
  // The two forms differ by less than the rounding to bfloat16.
  static constexpr std::array kGelus{Opcode::kGeluTanh, Opcode::kGelu};
  return std::span(kGelus).first(tensor_cores == TensorCores::kBFloat16 ? 2 : 1);
}

View emit_matmul(Binder& binder, const GemmPrecision& precision, const View& a, const View& b, const Shape& shape,
                 const Epilogue& epilogue) {
  const Shape matrices = with_matrix(common_batch(a, b), rows_of(a), b.shape.back());
  const bool can_fuse = shape == matrices && element_count(batch_of(b)) == 1 && a.shape.back() > 0;
  const auto fused_into = [&](DataType type) {
    return can_fuse ? epilogue.fused_into({shape, natural_order(shape.size()), type},
                                          gemm_activations(precision.tensor_cores))
                    : epilogue;
  };
  DataType type = binder.output().type == b.type ? b.type : DataType::kFloat32;
  Epilogue fused = fused_into(type);
  // Sums that are still to be scaled may not fit the type, while those of a linear layer are the model's own.
  if (fused.has_rest() && !(precision.is_declared && fused.fused().has_bias))
    fused = fused_into(type = DataType::kFloat32);
  const View sums = binder.allocate(type, matrices, natural_order(matrices.size()));
  emit_gemm(binder, precision.tensor_cores, a, b, sums, &fused);
  return fused.emit_rest(binder, binder.reshaped(sums, shape), binder.output().type);
}

void emit_gemm(Binder& binder, TensorCores tensor_cores, View a, View b, const View& result, const Epilogue* epilogue) {
  const int64_t depth = a.shape.back();
  if (result.size() == 0) return;
  if (depth == 0) return emit_fill(binder, 0, result);
  a = stored_as(binder, a, b.type);
  View d = result;
  // With one right-hand matrix, the rows of all the left-hand ones make a single GEMM.
  if (element_count(batch_of(b)) == 1) {
    const int64_t cols = b.shape.back();
    a = binder.reshaped(a, {result.size() / cols, depth});
    b = binder.reshaped(b, {depth, cols});
    d = result.reshaped({result.size() / cols, cols}).value();
  }
  const Shape batch = batch_of(d);
  a = as_operand(binder, a, batch);
  b = as_operand(binder, b, batch);

  if (const int64_t count = element_count(batch); count > GemmCall::kMostBatch) {
    for (int64_t first = 0; first < count; first += GemmCall::kMostBatch) {
      const auto part = [&](const View& matrices) {
        const View flat = matrices.reshaped({count, rows_of(matrices), matrices.shape.back()}).value();
        return flat.sliced(0, first, std::min(GemmCall::kMostBatch, count - first));
      };
      emit_gemm(binder, tensor_cores, part(a), part(b), part(d));
    }
    return;
  }

  Emitter<GemmCall> product;
  const Operand left = layout_of(b).value();
  const Operand right = layout_of(a).value();
  product->form = {.a = left.layout,
                   .b = right.layout,
                   .d = layout_of(d).value().layout,
                   .batch = element_count(batch),
                   .transposes_a = left.is_transposed,
                   .transposes_b = right.is_transposed,
                   .arithmetic = {b.type, d.type, b.type == DataType::kFloat32 ? tensor_cores : TensorCores::kNone},
                   .epilogue = epilogue ? epilogue->fused() : FusedEpilogue()};
  product.reads(product->a, b);
  product.reads(product->b, a);
  product.writes(product->d, d);
  if (epilogue) epilogue->add_operands(binder, product, d.type);
  product.work().flops = 2.0 * static_cast<double>(d.size()) * static_cast<double>(depth);
  product.emit(binder, "gemm");
}

std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& gemm = group.first();
  if (group.position(gemm.input(0)) < 0 || group.position(gemm.input(1)) < 0) return nullptr;
  std::optional<Expression> expression = gemm_expression(group);
  return expression ? std::make_unique<MatMulKernel>(lowering, *std::move(expression)) : nullptr;
}

std::unique_ptr<Kernel> lower_einsum(const Lowering& lowering) {
  if (lowering.group.first().inputs().size() != 2) return nullptr;
  return make_kernel([tensor_cores = lowering.precision().tensor_cores](Binder& binder) {
    View a = binder.input(0);
    View b = binder.input(1);
    if (a.size() == 0 || b.size() == 0) return false;
    const EinsumGemm product = einsum_as_gemm(binder.operation(), {a.shape, a.strides}, {b.shape, b.strides});
    a = as_matrices(binder, a, product.a);
    b = as_matrices(binder, b, product.b);
    const View sums = binder.allocate(a.type, {a.shape[0], a.shape[1], b.shape[2]}, natural_order(3));
    emit_gemm(binder, tensor_cores, a, b, sums);
    binder.set_output(0, {sums.address, sums.type, binder.output().shape, product.output_strides});
    return true;
  });
}

}  // namespace ferrule::cuda
