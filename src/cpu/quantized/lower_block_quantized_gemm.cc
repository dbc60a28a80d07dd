// MatMulNBits on constant weights.
#include "cpu/quantized/block_quantized_gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/cancellation.h"
#include "core/tensor_internals.h"
#include "cpu/elementwise/lower_expression.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule::cpu {
namespace {

using enum BlockQuantizedMatrix::Input;

class Packer {
 public:
  Packer(const Lowering& lowering, const BlockQuantizedMatrix& matrix) : lowering_(lowering), matrix_(matrix) {}

  BlockQuantizedWeights pack() const {
    BlockQuantizedWeights weights{
        {.bits = matrix_.bits, .block_size = matrix_.block_size}, matrix_.depth, matrix_.cols};
    const auto copy = [](const uint8_t* row, int64_t index) {
      uint32_t word = 0;
      std::memcpy(&word, row + index * sizeof(word), sizeof(word));
      return word;
    };
    weights.first.words = in_panels(kQuants, weights.words_in_column(), copy);
    weights.first.scales = reinterpret_cast<const float*>(in_panels(kScales, matrix_.blocks(), copy));
    weights.first.zeros = in_panels(kZeros, matrix_.blocks(), [&](const uint8_t* row, int64_t block) {
      // A bfloat16 holds every byte.
      return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(quant_at(row, block, matrix_.bits))) >>
                                   16);
    });
    return weights;
  }

 private:
  // Turns each row of an input into a column of `count` elements. Null if the input is omitted.
  template <class Read, class T = std::invoke_result_t<Read, const uint8_t*, int64_t>>
  const T* in_panels(BlockQuantizedMatrix::Input input, int64_t count, Read element) const {
    const Constant* const constant = lowering_.group.constant(lowering_.group.first().input(input));
    if (constant == nullptr) return nullptr;
    const int64_t width = lowering_.simd.panel_width;
    const std::string form = format_text("blocked {} {} {}", static_cast<int>(input), matrix_.cols, matrix_.bits);
    const auto pack = [&](std::byte* packed) {
      const Constant::Reader read = constant->open();
      const int64_t row_bytes = static_cast<int64_t>(constant->byte_size()) / matrix_.cols;
      std::vector<uint8_t> rows(width * row_bytes);
      T* target = reinterpret_cast<T*>(packed);
      for (int64_t col = 0; col < matrix_.cols; col += width) {
        check_cancellation();
        const int64_t cols = std::min(width, matrix_.cols - col);
        read(col * row_bytes, std::as_writable_bytes(std::span(rows).first(cols * row_bytes)));
        for (int64_t index = 0; index < count; ++index) {
          for (int64_t i = 0; i < width; ++i) *target++ = i < cols ? element(rows.data() + i * row_bytes, index) : T{};
        }
      }
    };
    return static_cast<const T*>(
        lowering_.weights.packed(*constant, form, round_up(matrix_.cols, width) * count * sizeof(T), pack));
  }

  const Lowering& lowering_;
  const BlockQuantizedMatrix& matrix_;
};

class BlockQuantizedGemmKernel final : public Kernel {
 public:
  BlockQuantizedGemmKernel(const Lowering& lowering, const BlockQuantizedMatrix& matrix, CpuExpression expression)
      : simd_(lowering.simd),
        expression_(std::move(expression)),
        weights_(Packer(lowering, matrix).pack()),
        rounds_activations_(matrix.bits == 4 && lowering.group.first().attributes.integer("accuracy_level", 0) ==
                                                    BlockQuantizedMatrix::kByteAccuracy) {
    for (size_t i = 0; i < positions_.size(); ++i)
      positions_[i] = lowering.group.position(lowering.group.first().input(i));
  }

  bool has_packed(size_t input) const override {
    const auto position = static_cast<int>(input);
    return position != positions_[kActivations] && std::ranges::count(positions_, position) > 0 &&
           !expression_.reads_input(position);
  }

  bool bind(Binder& binder) const override {
    Shape shape = binder.input(positions_[kActivations]).shape;
    shape.back() = weights_.cols;
    const int64_t rows = size_between(shape, 0, shape.size() - 1);
    const BlockQuantizedGemm product(simd_, weights_, std::max<int64_t>(rows, 1), rounds_activations_,
                                     binder.threads());
    const auto emit = [&](Sums& sums) {
      const View a = activations(binder, rows, product.reads_whole_blocks() ? weights_.padded_depth() : weights_.depth);
      const View shared = binder.allocate(DataType::kUInt8, {static_cast<int64_t>(product.shared_bytes())}, {0});
      sums.work.kernel = "blocked gemm";
      sums.work.reads.push_back(a);
      sums.work.writes.push_back(shared);
      sums.work.scratch_bytes = product.scratch_bytes();
      sums.work.flops = product.flops();
      sums.work.weight_bytes = weights_.byte_size();
      binder.emit(sums.work,
                  [&simd = simd_, product, a = a.address, a_stride = a.strides[0], shared = shared.address,
                   c = sums.address, c_stride = sums.row_stride, output_stage = sums.epilogue](const Frame& frame) {
                    product.run(cores_of(simd, frame), {frame.at(a), a_stride}, frame.at<std::byte>(shared),
                                {frame.at(c), c_stride}, output_stage.epilogue(), output_stage.operands(frame));
                  });
    };
    binder.set_output(0,
                      expression_.bind_after(binder, {shape, natural_order(shape.size()), product.registers()}, emit));
    return true;
  }

 private:
  // As a matrix with dense rows, which are padded with zeros to `width`.
  View activations(Binder& binder, int64_t rows, int64_t width) const {
    const int64_t depth = weights_.depth;
    const View a = binder.reshaped(binder.input(positions_[kActivations]), {rows, depth});
    if (width == depth) return binder.dense_along(a, 1);
    View padded = binder.allocate(DataType::kFloat32, {rows, width}, {0, 1});
    binder.copy(a, padded.sliced(1, 0, depth));
    binder.copy(binder.constant(Tensor::scalar(0.0F)).broadcast({rows, width - depth}),
                padded.sliced(1, depth, width - depth));
    return padded;
  }

  const SimdKernels& simd_;
  CpuExpression expression_;
  BlockQuantizedWeights weights_;
  bool rounds_activations_;
  std::array<int, kZeros + 1> positions_{};
};

}  // namespace

std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& node = group.first();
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
  if (!expression.append(group, std::span(group.nodes()).subspan(1))) return nullptr;
  return std::make_unique<BlockQuantizedGemmKernel>(lowering, matrix, std::move(expression));
}

}  // namespace ferrule::cpu
