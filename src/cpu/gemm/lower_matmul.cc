// MatMul, Gemm and Einsum.
#include "backend/operands.h"
#include "cpu/gemm/lower_gemm.h"

namespace ferrule::cpu {
namespace {

void emit_batch(Binder& binder, const SimdKernels& simd, const View& a, const View& b, const PackedWeights& packed,
                Sums& sums) {
  const Shape batch = batch_of(sums.work.writes[0]);
  const Gemm gemm(packed.matrix, rows_of(a), binder.threads(), {.size = element_count(batch)});
  const Strides a_strides = broadcast_strides(batch_of(a), {a.strides.begin(), a.strides.end() - 2}, batch);
  const Strides b_numbers = broadcast_strides(batch_of(b), batch);
  const Address shared = sums.share(binder, gemm.shared_bytes());
  sums.work.kernel = "batched gemm";
  sums.work.reads.push_back(a);
  sums.work.reads.push_back({packed.address, b.type, b.shape, b.strides});
  sums.work.flops = gemm.flops();
  sums.work.scratch_bytes = gemm.scratch_bytes();
  binder.emit(sums.work, [=, &simd, a_stride = a.strides[a.rank() - 2], a = a.address, c = sums.address,
                          c_stride = sums.row_stride, bound = sums.epilogue](const Frame& frame) {
    const auto rows_of_a = [&](int64_t item, Range rows, std::byte*) {
      return LeftRows{frame.at(a) + offset_at(item, batch, a_strides) + rows.begin * a_stride, a_stride};
    };
    const auto panels_of_b = [&](int64_t item) { return packed.in(frame).item(offset_at(item, batch, b_numbers)); };
    gemm.run(cores_of(simd, frame), rows_of_a, panels_of_b,
             {{frame.at(c), c_stride}, bound.epilogue(), bound.operands(frame)}, frame.at<std::byte>(shared));
  });
}

// Matrices as small as those of geometry would be mostly padding if they were packed.
constexpr int64_t kWidestTinyMatrix = 4;

bool are_tiny(const View& a, const View& b) {
  return a.rank() > 2 && batch_of(a) == batch_of(b) && a.shape.back() <= 2 * kWidestTinyMatrix &&
         rows_of(a) <= 2 * kWidestTinyMatrix && b.shape.back() <= kWidestTinyMatrix && b.size() > 0;
}

template <int kCols>
void multiply_tiny(const float* a, const float* b, GemmShape shape, MutableRows c) {
  for (int64_t item = 0; item < shape.batch; ++item, b += shape.depth * kCols) {
    for (int64_t row = 0; row < shape.rows; ++row, a += shape.depth, c.data += c.stride) {
      std::array<float, kCols> sums{};
      for (int64_t k = 0; k < shape.depth; ++k) {
#pragma GCC unroll 4
        for (int col = 0; col < kCols; ++col) sums[col] += a[k] * b[k * kCols + col];
      }
#pragma GCC unroll 4
      for (int col = 0; col < kCols; ++col) c.data[col] = sums[col];
    }
  }
}

// Both operands are contiguous.
void emit_tiny_batch(Binder& binder, const SimdKernels& simd, const View& a, const View& b, Sums& sums) {
  const GemmShape shape{element_count(batch_of(a)), rows_of(a), b.shape.back(), rows_of(b)};
  sums.work.kernel = "batched gemm";
  sums.work.reads.insert(sums.work.reads.end(), {a, b});
  sums.work.flops = shape.flops();
  binder.emit(sums.work, [&simd, shape, a = a.address, b = b.address, c = sums.address, c_stride = sums.row_stride,
                          bound = sums.epilogue](const Frame& frame) {
    static constexpr std::array kByWidth{multiply_tiny<1>, multiply_tiny<2>, multiply_tiny<3>, multiply_tiny<4>};
    frame.environment.threads.for_ranges(
        shape.batch, grain_for(shape.rows * shape.cols * shape.depth), [&](int64_t begin, int64_t end, int) {
          const MutableRows block{frame.at(c) + begin * shape.rows * c_stride, c_stride};
          kByWidth[shape.cols - 1](frame.at(a) + begin * shape.rows * shape.depth,
                                   frame.at(b) + begin * shape.depth * shape.cols,
                                   {end - begin, shape.rows, shape.cols, shape.depth}, block);
          bound.epilogue().finish(simd, bound.operands(frame).from(begin * shape.rows, 0), (end - begin) * shape.rows,
                                  shape.cols, block);
        });
  });
}

class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const Lowering& lowering, CpuExpression expression)
      : simd_(lowering.simd),
        accuracy_(lowering.accuracy),
        expression_(std::move(expression)),
        a_(lowering.group.position(lowering.group.first().input(0))),
        b_(lowering.group.position(lowering.group.first().input(1))),
        transposes_a_(lowering.group.first().attributes.as<GemmAttributes>().transposes_a),
        transposes_b_(lowering.group.first().attributes.as<GemmAttributes>().transposes_b) {
    const Constant* const b = lowering.group.constant(lowering.group.first().input(1));
    // A constant that is also read as it is would have to be kept twice.
    if (b == nullptr || b->shape().size() < 2 || b->byte_size() == 0 || a_ == b_ || expression_.reads_input(b_)) return;
    const std::span<const int64_t> matrix = std::span(b->shape()).last(2);
    // A batch of thin matrices would be mostly padding. A vector times a batch is left to the reference kernel.
    const bool is_thin = 2 * matrix[1] < matrix_layout(simd_, matrix[0], matrix[1]).widest_part(1);
    if (b->shape().size() > 2 && (is_thin || lowering.group.first().input(0)->info.rank().value_or(0) < 2)) return;
    packed_ =
        pack_constant(lowering, *b, {matrix[transposes_b_ ? 1 : 0], matrix[transposes_b_ ? 0 : 1], transposes_b_});
  }

  bool has_packed(size_t input) const override { return packed_.data && std::cmp_equal(input, b_); }

  bool bind(Binder& binder) const override {
    const View a = transposes_a_ ? binder.input(a_).permuted({1, 0}) : binder.input(a_);
    const View b = transposes_b_ ? binder.input(b_).permuted({1, 0}) : binder.input(b_);
    if (b.rank() < 2 || (a.rank() < 2 && b.rank() > 2) || a.size() == 0) return false;
    Shape shape = b.rank() > 2 ? with_matrix(common_batch(a, b), rows_of(a), 0) : a.shape;
    shape.back() = b.shape.back();
    const bool is_tiny = !packed_.data && are_tiny(a, b);
    const auto emit = [&](Sums& sums) {
      if (is_tiny) return emit_tiny_batch(binder, simd_, binder.contiguous(a), binder.contiguous(b), sums);
      const PackedWeights weights = packed_.data ? PackedWeights{packed_} : emit_packing(binder, simd_, b);
      if (element_count(batch_of(b)) == 1)
        return packed_.data ? emit_gemm(binder, simd_, a, weights, sums)
                            : emit_rounding_gemm(binder, simd_, a, weights, accuracy_, sums);
      emit_batch(binder, simd_, binder.dense_along(a, a.rank() - 1), b, weights, sums);
    };
    const SumsLayout layout{shape, natural_order(shape.size()),
                            is_tiny ? RegisterEpilogue::kNothing : RegisterEpilogue::kScaleAndAddends};
    binder.set_output(0, expression_.bind_after(binder, layout, emit));
    return true;
  }

 private:
  const SimdKernels& simd_;
  Accuracy accuracy_;
  CpuExpression expression_;
  int a_;
  int b_;
  bool transposes_a_;
  bool transposes_b_;
  PackedMatrix packed_;
};

}  // namespace

std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering) {
  std::optional<CpuExpression> expression = gemm_expression(lowering, GemmView(lowering.group));
  return expression ? std::make_unique<MatMulKernel>(lowering, *std::move(expression)) : nullptr;
}

std::unique_ptr<Kernel> lower_einsum(const Lowering& lowering) {
  if (lowering.group.first().inputs().size() != 2) return nullptr;
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const View& first = binder.input(0);
    const View& second = binder.input(1);
    if (first.size() == 0 || second.size() == 0) return false;
    const EinsumGemm product =
        einsum_as_gemm(binder.operation(), {first.shape, first.strides}, {second.shape, second.strides});
    const View a = binder.dense_along(as_matrices(binder, first, product.a), 2);
    const View b = as_matrices(binder, second, product.b);
    Sums sums = Sums::plain(binder, {a.shape[0], a.shape[1], b.shape[2]});
    emit_batch(binder, simd, a, b, emit_packing(binder, simd, b), sums);
    binder.set_output(0, {sums.address, first.type, binder.output().shape, product.output_strides});
    return true;
  });
}

}  // namespace ferrule::cpu
