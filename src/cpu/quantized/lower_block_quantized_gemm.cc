// MatMulNBits on constant weights.
#include "cpu/quantized/lower_block_quantized_gemm.h"

#include <algorithm>
#include <cstring>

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

  std::span<const uint8_t> read(Range cols) {
    bytes_.resize(cols.size() * column_bytes_);
    if (read_) read_(cols.begin * column_bytes_, std::as_writable_bytes(std::span(bytes_)));
    return bytes_;
  }

 private:
  Constant::Reader read_;
  size_t column_bytes_;
  std::vector<uint8_t> bytes_;
};

// Scales, as float16.
class ScaleNarrower {
 public:
  explicit ScaleNarrower(const SimdKernels& simd) : simd_(simd) {}

  const uint16_t* narrowed(std::span<const uint8_t> floats) {
    const int64_t count = std::ssize(floats) / int64_t{sizeof(float)};
    // Conversions take whole vectors.
    floats_.assign(round_up(count, kMaxLanes), 0);
    narrowed_.resize(floats_.size());
    std::memcpy(floats_.data(), floats.data(), floats.size());
    narrow_to_fp16(simd_, floats_.data(), std::ssize(floats_), narrowed_.data());
    return narrowed_.data();
  }

  /// It is false where the processor has no conversion.
  bool is_exact(std::span<const uint8_t> floats) {
    narrowed(floats);
    const int64_t done = simd_.convert(Conversion::kFromFloat16, narrowed_.data(), std::ssize(floats_), floats_.data());
    return done == std::ssize(floats_) && std::memcmp(floats_.data(), floats.data(), floats.size()) == 0;
  }

 private:
  const SimdKernels& simd_;
  std::vector<float> floats_;
  std::vector<uint16_t> narrowed_;
};

// So it mostly is for a model that was trained in 16 bits, and decoding then reads a tenth less. The verdict is kept
// with the packed weights, so an engine file has it too.
bool fits_float16(const Lowering& lowering, const Constant& scales, int64_t cols) {
  constexpr int64_t kColumnsAtOnce = 256;
  const auto survey = [&](std::byte* verdict) {
    ColumnReader reader(&scales, cols);
    ScaleNarrower narrower(lowering.simd);
    bool fits = true;
    for (int64_t col = 0; col < cols && fits; col += kColumnsAtOnce)
      fits = narrower.is_exact(reader.read({col, std::min(col + kColumnsAtOnce, cols)}));
    *verdict = static_cast<std::byte>(fits);
  };
  return *static_cast<const std::byte*>(lowering.weights.packed(scales, "fits float16", 1, survey)) != std::byte();
}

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
  const int64_t count = element_count(constant(quants)->shape()) / (matrix.cols * matrix.quant_bytes());
  const bool narrows = fits_float16(lowering, *constant(scales), count * matrix.cols);
  PackedMatrix layout = matrix_layout(lowering.simd, matrix.depth, matrix.cols, WeightType::kBlockQuantized,
                                      {matrix.bits, matrix.block_size, zeros != nullptr, narrows});
  const PanelFormat& format = *layout.kernel->right;
  const auto pack = [&](std::byte* packed) {
    ColumnReader quant_reader(constant(quants), count * matrix.cols);
    ColumnReader scale_reader(constant(scales), count * matrix.cols);
    ColumnReader zero_reader(constant(zeros), count * matrix.cols);
    ScaleNarrower narrower(lowering.simd);
    const int64_t panels = layout.panel_count();
    for (int64_t index = 0; index < count * panels; ++index, packed += layout.panel_stride) {
      check_cancellation();
      const Range own = layout.part(panels, index % panels);
      const Range cols{index / panels * matrix.cols + own.begin, index / panels * matrix.cols + own.end};
      const std::span<const uint8_t> wide = scale_reader.read(cols);
      const void* const own_scales = narrows ? static_cast<const void*>(narrower.narrowed(wide)) : wide.data();
      format.pack_blocks({quant_reader.read(cols).data(), own_scales, zero_reader.read(cols).data()},
                         layout.at(packed).columns({0, own.size()}), packed);
    }
  };
  const auto name_of = [&](const Edge* edge) {
    return edge ? std::to_string(lowering.weights.number_of(*constant(edge))) : "none";
  };
  const std::string form = format_text("{} {} {} {} {} {}{}", format.name, matrix.cols, matrix.bits, matrix.block_size,
                                       name_of(scales), name_of(zeros), narrows ? " fp16" : "");
  const bool may_round_to_bytes = matrix.bits == 4 && matrix.accuracy_level == BlockQuantizedMatrix::kByteAccuracy;
  layout.accuracy = may_round_to_bytes ? Accuracy::kInt8Activations : lowering.accuracy;
  return layout.at(lowering.weights.packed(*constant(quants), form, checked_multiply(count, layout.byte_size()), pack));
}

std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering) {
  const GemmView parts(lowering.group);
  const Node& node = parts.gemm;
  if (node.output()->info.type != DataType::kFloat32 || node.input(kBlockIndices)) return nullptr;
  std::optional<CpuExpression> expression = gemm_expression(lowering, parts);
  if (!expression) return nullptr;
  const std::optional<PackedMatrix> weights =
      pack_block_quantized(lowering, BlockQuantizedMatrix::of(node.attributes), node.input(kQuants),
                           node.input(kScales), node.input(kZeros));
  return weights ? std::make_unique<BlockQuantizedGemmKernel>(lowering, *weights, *std::move(expression)) : nullptr;
}

}  // namespace ferrule::cpu
