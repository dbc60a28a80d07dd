// MatMulNBits and GatherBlockQuantized. Their weights stay on the device as the model stores them.
#include "ops/contrib/block_quantized.h"

#include <bit>

#include "backend/operands.h"
#include "cuda/gemm.h"

namespace ferrule::cuda {
namespace {

using enum BlockQuantizedMatrix::Input;

// With more rows, tensor cores repay the pass that widens the weights.
constexpr int64_t kMostGemvRows = 16;

struct QuantizedViews {
  View quants;
  View scales;
  View zeros;
};

template <class Launch>
void read_weights(Binder& binder, Emitter<Launch>& kernel, const BlockQuantizedMatrix& matrix,
                  const QuantizedViews& views) {
  const DataType type = views.quants.type;
  const int stored_bits = type == DataType::kUInt8 ? matrix.bits : 8;
  QuantizedRows& weights = kernel->weights;
  weights.depth = matrix.depth;
  weights.blocks = matrix.blocks();
  weights.block_shift = std::countr_zero(static_cast<uint64_t>(matrix.block_size));
  weights.bits = matrix.bits;
  weights.stored_bits = stored_bits;
  weights.sign_bit = type == DataType::kInt4 ? matrix.middle() : 0;
  weights.quant_bytes = views.quants.size() / matrix.cols;
  weights.zero_bytes = ceil_div(matrix.blocks() * stored_bits, 8);
  weights.usual_zero = type == DataType::kUInt4 ? 0 : static_cast<float>(matrix.middle());
  kernel.reads(weights.quants, binder.contiguous(views.quants));
  kernel.reads(weights.scales, binder.contiguous(views.scales));
  kernel.reads(weights.zeros, binder.contiguous(views.zeros));
}

// Without `indices`, of all rows.
void emit_dequantization(Binder& binder, const BlockQuantizedMatrix& matrix, const QuantizedViews& views,
                         const View& indices, const View& result) {
  Emitter<Dequantize> kernel;
  read_weights(binder, kernel, matrix, views);
  kernel->table_rows = matrix.cols;
  kernel->result_rows = result.size() / matrix.depth;
  kernel.reads(kernel->indices, binder.contiguous(indices));
  kernel.writes(kernel->result, result);
  kernel.emit(binder, "dequantize");
}

class QuantizedGemmKernel final : public Kernel {
 public:
  QuantizedGemmKernel(const Lowering& lowering, Expression expression)
      : matrix_(BlockQuantizedMatrix::of(lowering.group.first().attributes)),
        expression_(std::move(expression)),
        precision_(lowering.precision()) {
    for (size_t i = 0; i < positions_.size(); ++i)
      positions_.at(i) = lowering.group.position(lowering.group.first().input(i));
    // The model allows bytes, which TF32 betters.
    if (matrix_.accuracy_level == BlockQuantizedMatrix::kByteAccuracy)
      precision_.tensor_cores = std::max(precision_.tensor_cores, TensorCores::kTf32);
  }

  bool bind(Binder& binder) const override {
    const auto input = [&](size_t index) {
      return positions_.at(index) < 0 ? View() : binder.input(positions_.at(index));
    };
    const QuantizedViews views{input(kQuants), input(kScales), input(kZeros)};
    const View x = input(kActivations);
    if (x.size() == 0) return false;
    Shape shape = x.shape;
    shape.back() = matrix_.cols;
    const Epilogue epilogue(binder, expression_);
    if (x.size() / matrix_.depth <= kMostGemvRows) {
      binder.set_output(0, emit_gemv(binder, x, views, shape, epilogue));
      return true;
    }
    const View weights = binder.allocate(precision_.operands, {matrix_.cols, matrix_.depth}, {0, 1});
    emit_dequantization(binder, matrix_, views, {}, weights);
    binder.set_output(0, emit_matmul(binder, precision_, x, weights.permuted({1, 0}), shape, epilogue));
    return true;
  }

 private:
  View emit_gemv(Binder& binder, const View& x, const QuantizedViews& views, const Shape& shape,
                 const Epilogue& epilogue) const {
    static constexpr std::array kFusible{Opcode::kGeluTanh};
    Epilogue::Sums sums{shape, natural_order(shape.size()), binder.output().type};
    if (epilogue.fused_into(sums, kFusible).has_rest()) sums.type = DataType::kFloat32;
    const Epilogue fused = epilogue.fused_into(sums, kFusible);
    const View result = binder.allocate(sums.type, shape, sums.order);
    Emitter<QuantizedGemv> kernel;
    read_weights(binder, kernel, matrix_, views);
    kernel->activation_rows = x.size() / matrix_.depth;
    kernel->cols = matrix_.cols;
    kernel->activation = fused.fused().activation;
    kernel.reads(kernel->activations, binder.contiguous(x));
    fused.add_operands(binder, kernel, result.type);
    kernel.writes(kernel->result, result);
    kernel.work().flops = 2.0 * static_cast<double>(result.size() * matrix_.depth);
    kernel.emit(binder, "quantized gemv");
    return fused.emit_rest(binder, result, binder.output().type);
  }

  BlockQuantizedMatrix matrix_;
  Expression expression_;
  GemmPrecision precision_;
  std::array<int, kBlockIndices> positions_{};
};

}  // namespace

std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& gemm = group.first();
  // The quantized values are read 32 bits at a time, which needs the alignment that a constant has.
  if (gemm.input(kBlockIndices) || !group.constant(gemm.input(kQuants))) return nullptr;
  std::optional<Expression> expression = gemm_expression(group);
  return expression ? std::make_unique<QuantizedGemmKernel>(lowering, *std::move(expression)) : nullptr;
}

std::unique_ptr<Kernel> lower_block_quantized_gather(const Lowering& lowering) {
  const Node& node = lowering.node;
  const ValueInfo& info = node.input(BlockQuantizedTable::kTable)->info;
  if (info.rank() != 2) return nullptr;
  const BlockQuantizedTable table(node.attributes, info.type, 2);
  if (table.gather_axis != 0 || table.block_axis != 1) return nullptr;
  return make_kernel([table](Binder& binder) {
    using enum BlockQuantizedTable::Input;
    const View& quants = binder.input(kTable);
    if (quants.size() == 0) return false;
    const BlockQuantizedMatrix matrix{quants.shape[1] * table.quants_in_element(), quants.shape[0],
                                      quants.type == DataType::kUInt8 ? table.bits : 4, table.block_size};
    emit_dequantization(binder, matrix, {quants, binder.input(kTableScales), binder.input(kTableZeros)},
                        binder.input(kIndices), binder.allocate_output());
    return true;
  });
}

}  // namespace ferrule::cuda
