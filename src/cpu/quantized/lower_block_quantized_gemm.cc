// MatMulNBits on constant weights.
#include "cpu/quantized/lower_block_quantized_gemm.h"

#include <algorithm>

#include "core/cancellation.h"
#include "cpu/gemm/lower_gemm.h"

namespace ferrule::cpu {
namespace {

using enum BlockQuantizedMatrix::Input;

// An input with a row for each column of the weights. It may be omitted.
class ColumnReader {
 public:
  ColumnReader(const Constant* constant, int64_t cols)
      : read_(constant ? constant->open() : nullptr), column_bytes_(constant ? constant->byte_size() / cols : 0) {}

  const uint8_t* read(Range cols) {
    bytes_.resize(cols.size() * column_bytes_);
    if (read_) read_(cols.begin * column_bytes_, std::as_writable_bytes(std::span(bytes_)));
    return bytes_.data();
  }

 private:
  Constant::Reader read_;
  size_t column_bytes_;
  std::vector<uint8_t> bytes_;
};

class BlockQuantizedGemmKernel final : public Kernel {
 public:
  BlockQuantizedGemmKernel(const Lowering& lowering, const PackedMatrix& weights, CpuExpression expression)
      : simd_(lowering.simd), expression_(std::move(expression)), weights_(weights) {
    const Node& node = lowering.group.first();
    for (size_t i = 0; i < positions_.size(); ++i) positions_[i] = lowering.group.position(node.input(i));
  }

  bool has_packed(size_t input) const override {
    const auto position = static_cast<int>(input);
    return position != positions_[kActivations] && std::ranges::count(positions_, position) > 0 &&
           !expression_.reads_input(position);
  }

  bool bind(Binder& binder) const override {
    const View& a = binder.input(positions_[kActivations]);
    Shape shape = a.shape;
    shape.back() = weights_.cols;
    const PackedMatrix weights = with_cheapest_kernel(simd_, weights_, size_between(shape, 0, shape.size() - 1));
    const SumsLayout layout{shape, natural_order(shape.size()), weights.kernel->epilogue};
    binder.set_output(
        0, expression_.bind_after(binder, layout, [&](Sums& sums) { emit_gemm(binder, simd_, a, {weights}, sums); }));
    return true;
  }

 private:
  const SimdKernels& simd_;
  CpuExpression expression_;
  PackedMatrix weights_;
  std::array<int, kZeros + 1> positions_{};
};

}  // namespace

std::optional<PackedMatrix> pack_block_quantized(const Lowering& lowering, const BlockQuantizedMatrix& matrix,
                                                 const Edge* quants, const Edge* scales, const Edge* zeros) {
  const auto constant = [&](const Edge* edge) { return lowering.group.constant(edge); };
  if (matrix.bits < 4 || !constant(quants) || !constant(scales) || constant(quants)->byte_size() == 0 ||
      (zeros && (!constant(zeros) || zeros->info.type != DataType::kUInt8)))
    return std::nullopt;
  PackedMatrix layout = matrix_layout(lowering.simd, matrix.depth, matrix.cols, WeightType::kBlockQuantized,
                                      {matrix.bits, matrix.block_size, zeros != nullptr});
  const PanelFormat& format = *layout.kernel->right;
  const int64_t count = element_count(constant(quants)->shape()) / (matrix.cols * matrix.quant_bytes());
  const auto pack = [&](std::byte* packed) {
    ColumnReader quant_reader(constant(quants), count * matrix.cols);
    ColumnReader scale_reader(constant(scales), count * matrix.cols);
    ColumnReader zero_reader(constant(zeros), count * matrix.cols);
    const int64_t panels = layout.panel_count();
    for (int64_t index = 0; index < count * panels; ++index, packed += layout.panel_stride) {
      check_cancellation();
      const Range own = layout.part(panels, index % panels);
      const Range cols{index / panels * matrix.cols + own.begin, index / panels * matrix.cols + own.end};
      format.pack_blocks(
          {quant_reader.read(cols), reinterpret_cast<const float*>(scale_reader.read(cols)), zero_reader.read(cols)},
          layout.at(packed).columns({0, own.size()}), packed);
    }
  };
  const auto name_of = [&](const Edge* edge) {
    return edge ? std::to_string(lowering.weights.number_of(*constant(edge))) : "none";
  };
  const std::string form = format_text("{} {} {} {} {} {}", format.name, matrix.cols, matrix.bits, matrix.block_size,
                                       name_of(scales), name_of(zeros));
  const bool may_round_to_bytes = matrix.bits == 4 && matrix.accuracy_level == BlockQuantizedMatrix::kByteAccuracy;
  layout.accuracy = may_round_to_bytes ? Accuracy::kInt8Activations : lowering.accuracy;
  return layout.at(lowering.weights.packed(*constant(quants), form, checked_multiply(count, layout.byte_size()), pack));
}

std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const GemmView parts(group);
  const Node& node = parts.gemm;
  if (node.output()->info.type != DataType::kFloat32 || node.input(kBlockIndices)) return nullptr;
  CpuExpression expression(lowering, node.output());
  expression.add_to_sums(group, node.input(kBias));
  if (!expression.append(group, parts.epilogue)) return nullptr;
  const std::optional<PackedMatrix> weights =
      pack_block_quantized(lowering, BlockQuantizedMatrix::of(node.attributes), node.input(kQuants),
                           node.input(kScales), node.input(kZeros));
  return weights ? std::make_unique<BlockQuantizedGemmKernel>(lowering, *weights, std::move(expression)) : nullptr;
}

}  // namespace ferrule::cpu
