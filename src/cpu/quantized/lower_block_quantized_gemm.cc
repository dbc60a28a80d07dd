// MatMulNBits on constant weights.
#include <algorithm>

#include "core/cancellation.h"
#include "cpu/gemm/lower_gemm.h"
#include "ops/contrib/block_quantized.h"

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

PackedMatrix pack_weights(const Lowering& lowering, const BlockQuantizedMatrix& matrix) {
  const auto constant = [&](size_t input) { return lowering.group.constant(lowering.group.first().input(input)); };
  const PackedMatrix layout = matrix_layout(lowering.simd, matrix.depth, matrix.cols, WeightType::kBlockQuantized,
                                            {matrix.bits, matrix.block_size, constant(kZeros) != nullptr});
  const PanelFormat& format = *layout.kernel->right;
  const auto pack = [&](std::byte* packed) {
    ColumnReader quants(constant(kQuants), matrix.cols);
    ColumnReader scales(constant(kScales), matrix.cols);
    ColumnReader zeros(constant(kZeros), matrix.cols);
    for (int64_t panel = 0; panel < layout.panel_count(); ++panel) {
      check_cancellation();
      const Range cols = layout.part(layout.panel_count(), panel);
      format.pack_blocks({quants.read(cols), reinterpret_cast<const float*>(scales.read(cols)), zeros.read(cols)},
                         layout.at(packed).columns(cols), packed + panel * layout.panel_stride);
    }
  };
  const auto name_of = [&](size_t input) {
    return constant(input) ? std::to_string(lowering.weights.number_of(*constant(input))) : "none";
  };
  const std::string form = format_text("{} {} {} {} {} {}", format.name, matrix.cols, matrix.bits, matrix.block_size,
                                       name_of(kScales), name_of(kZeros));
  return layout.at(lowering.weights.packed(*constant(kQuants), form, layout.byte_size(), pack));
}

class BlockQuantizedGemmKernel final : public Kernel {
 public:
  BlockQuantizedGemmKernel(const Lowering& lowering, const BlockQuantizedMatrix& matrix, CpuExpression expression)
      : simd_(lowering.simd), expression_(std::move(expression)), weights_(pack_weights(lowering, matrix)) {
    const Node& node = lowering.group.first();
    const bool may_round_to_bytes = matrix.bits == 4 && matrix.accuracy_level == BlockQuantizedMatrix::kByteAccuracy;
    weights_.accuracy = may_round_to_bytes ? Accuracy::kInt8Activations : lowering.accuracy;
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

std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const GemmView parts(group);
  const Node& node = parts.gemm;
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(node.attributes);
  const Edge* const zeros = node.input(kZeros);
  if (node.output()->info.type != DataType::kFloat32 || !group.constant(node.input(kQuants)) ||
      !group.constant(node.input(kScales)))
    return nullptr;
  if (matrix.bits < 4 || node.input(kBlockIndices) ||
      (zeros && (!group.constant(zeros) || zeros->info.type != DataType::kUInt8)))
    return nullptr;
  CpuExpression expression(lowering, node.output());
  expression.add_to_sums(group, node.input(kBias));
  if (!expression.append(group, parts.epilogue)) return nullptr;
  return std::make_unique<BlockQuantizedGemmKernel>(lowering, matrix, std::move(expression));
}

}  // namespace ferrule::cpu
