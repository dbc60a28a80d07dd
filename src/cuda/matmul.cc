// MatMul, Gemm and Einsum, on cuBLASLt. A row-major GEMM is the column-major GEMM of the transposes, in reverse.
#include "backend/operands.h"
#include "core/check.h"
#include "cuda/lowering.h"

namespace ferrule::cuda {
namespace {

using Term = PointwiseProgram::Term;

// The layout whose op() is the transpose of the matrices, if their strides allow one.
std::optional<GemmCall::Layout> layout_of(const View& matrices) {
  const size_t row_axis = matrices.rank() - 2;
  const int64_t rows = matrices.shape[row_axis];
  const int64_t cols = matrices.shape.back();
  const int64_t row_stride = rows == 1 ? cols : matrices.strides[row_axis];
  const int64_t col_stride = cols == 1 ? rows : matrices.strides.back();
  const std::optional<int64_t> batch_stride =
      element_count(batch_of(matrices)) == 1 ? 0 : matrices.joint_stride(0, row_axis);
  if (!batch_stride || *batch_stride < 0) return std::nullopt;
  if (matrices.is_dense_along(row_axis + 1) && row_stride >= cols)
    return {{cols, rows, row_stride, *batch_stride, false}};
  if (matrices.is_dense_along(row_axis) && col_stride >= rows) return {{rows, cols, col_stride, *batch_stride, true}};
  return std::nullopt;
}

View as_operand(Binder& binder, const View& matrices, const Shape& batch) {
  const Shape shape = with_matrix(batch, rows_of(matrices), matrices.shape.back());
  if (layout_of(matrices.broadcast(shape))) return matrices.broadcast(shape);
  const View dense = binder.contiguous(matrices).broadcast(shape);
  return layout_of(dense) ? dense : binder.contiguous(dense);
}

// The one operation that reads a term, if only one does, and once.
const Term* sole_reader(std::span<const Term> terms, int term) {
  const Term* reader = nullptr;
  for (const Term& each : terms) {
    const ptrdiff_t reads = std::ranges::count(each.arguments, term);
    if (reads > 1 || (reads == 1 && reader)) return nullptr;
    if (reads == 1) reader = &each;
  }
  return reader;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.size(),
                    [](int64_t size, int64_t whole) { return size == 1 || size == whole; });
}

// Has the GEMM add a row of biases, add a matrix that lies as its result does, and apply a ReLU.
void fuse_epilogue(Emitter<GemmCall>& product, Epilogue& epilogue, const View& result) {
  const std::span<const Term> terms = epilogue.program.terms();
  GemmCall::Form& form = product->form;
  bool has_addend = false;
  int done = 0;
  for (const Term* next; !form.has_relu && (next = sole_reader(terms, done));
       done = static_cast<int>(next - terms.data())) {
    if (next->opcode == Opcode::kClamp && next->alpha == 0 && next->beta == kFloatInfinity) {
      form.has_relu = true;
      continue;
    }
    if (next->opcode != Opcode::kAdd) break;
    const Term& other = terms[next->arguments.at(next->arguments[0] == done ? 1 : 0)];
    if (other.kind != Term::Kind::kOperand || !broadcasts_to(epilogue.operands[other.operand].shape, result.shape))
      break;
    const View addend = epilogue.operands[other.operand].broadcast(result.shape);
    const size_t last = result.rank() - 1;
    if (!form.has_bias && addend.is_dense_along(last) && (form.d.cols == 1 || addend.joint_stride(0, last) == 0)) {
      form.has_bias = true;
      product.reads(product->bias, addend);
    } else if (!has_addend && addend.is_contiguous() && result.is_contiguous()) {
      has_addend = true;
      product.reads(product->c, addend);
    } else {
      break;
    }
  }
  epilogue.program = epilogue.program.resumed_at(done);
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const Lowering& lowering, Expression expression)
      : expression_(std::move(expression)),
        arithmetic_(lowering.settings.arithmetic),
        a_(lowering.group.position(lowering.group.first().input(0))),
        b_(lowering.group.position(lowering.group.first().input(1))),
        transposes_a_(lowering.group.first().attributes.as<GemmAttributes>().transposes_a),
        transposes_b_(lowering.group.first().attributes.as<GemmAttributes>().transposes_b) {
    if (wants_fp16(lowering))
      weights_ = {lowering, expression_, natural_order(lowering.group.first().input(1)->info.rank().value())};
  }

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
    const View sums = binder.allocate(DataType::kFloat32, with_matrix(shape, rows_of(a), b.shape.back()),
                                      natural_order(shape.size() + 2));
    if (has_rows) shape.push_back(rows_of(a));
    if (has_cols) shape.push_back(b.shape.back());
    Epilogue epilogue(binder, expression_);
    emit_gemm(binder, arithmetic_, a, b, sums, has_rows && has_cols ? &epilogue : nullptr);
    binder.set_output(0, epilogue.emit(binder, binder.reshaped(sums, shape)));
    return true;
  }

 private:
  Expression expression_;
  PackedWeights weights_;
  Arithmetic arithmetic_;
  int a_;
  int b_;
  bool transposes_a_;
  bool transposes_b_;
};

}  // namespace

void emit_gemm(Binder& binder, Arithmetic arithmetic, View a, View b, const View& result, Epilogue* epilogue) {
  const int64_t depth = a.shape.back();
  if (result.size() == 0) return;
  if (depth == 0) return emit_fill(binder, 0, result);
  a = binder.converted(a, b.type);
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
  if (std::max({rows_of(d), d.shape.back(), depth}) > std::numeric_limits<int32_t>::max())
    fail(ErrorCode::kUnsupported, "a product of {} and {} is too large for cuBLASLt", a.shape, b.shape);

  if (const int64_t count = element_count(batch); count > GemmCall::kMostBatch) {
    for (int64_t first = 0; first < count; first += GemmCall::kMostBatch) {
      const auto part = [&](const View& matrices) {
        const View flat = matrices.reshaped({count, rows_of(matrices), matrices.shape.back()}).value();
        return flat.sliced(0, first, std::min(GemmCall::kMostBatch, count - first));
      };
      emit_gemm(binder, arithmetic, part(a), part(b), part(d));
    }
    return;
  }

  Emitter<GemmCall> product;
  product->form = {.a = layout_of(b).value(),
                   .b = layout_of(a).value(),
                   .d = layout_of(d).value(),
                   .batch = static_cast<int32_t>(element_count(batch)),
                   .arithmetic = b.type == DataType::kFloat16 ? Arithmetic::kFloat16 : arithmetic};
  product.reads(product->a, b);
  product.reads(product->b, a);
  product.writes(product->d, d);
  if (epilogue && product->form.batch == 1) fuse_epilogue(product, *epilogue, result);
  product.work().flops = 2.0 * static_cast<double>(d.size()) * static_cast<double>(depth);
  product.emit(binder, "gemm");
}

std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const auto [gemm, epilogue] = GemmView(group);
  const auto factors = gemm.attributes.as<GemmAttributes>();
  if (group.position(gemm.input(0)) < 0 || group.position(gemm.input(1)) < 0) return nullptr;
  Expression expression(gemm.output());
  expression.scale_sums(factors.alpha);
  expression.add_to_sums(group, gemm.input(2), factors.beta);
  if (!expression.append(group, epilogue) || !formula_of(expression.program())) return nullptr;
  return std::make_unique<MatMulKernel>(lowering, std::move(expression));
}

std::unique_ptr<Kernel> lower_einsum(const Lowering& lowering) {
  if (lowering.group.first().inputs().size() != 2) return nullptr;
  return make_kernel([arithmetic = lowering.settings.arithmetic](Binder& binder) {
    View a = binder.input(0);
    View b = binder.input(1);
    if (a.size() == 0 || b.size() == 0) return false;
    const EinsumGemm product = einsum_as_gemm(binder.operation(), {a.shape, a.strides}, {b.shape, b.strides});
    a = as_matrices(binder, a, product.a);
    b = as_matrices(binder, b, product.b);
    const View sums = binder.allocate(a.type, {a.shape[0], a.shape[1], b.shape[2]}, natural_order(3));
    emit_gemm(binder, arithmetic, a, b, sums);
    binder.set_output(0, {sums.address, sums.type, binder.output().shape, product.output_strides});
    return true;
  });
}

}  // namespace ferrule::cuda
