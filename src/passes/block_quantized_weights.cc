// Gives each GEMM with weights that alone are quantized the form that runs fastest.
#include "passes/block_quantized_weights.h"

#include <bit>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/strided.h"
#include "core/tensor_internals.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

using enum BlockQuantizedMatrix::Input;

// For weights that have one scale for all of a column. A longer block would be padded more.
constexpr int64_t kBlockOfColumns = 128;

bool is_constant_or_omitted(const Edge* edge) { return !edge || edge->constant(); }

Outcome to_block_quantized_gemm(const GraphBuilder& build, const Match& match) {
  const Node& matmul = match.root;
  const Node& source = match.producer("weights");
  const DataType type = source.input(0)->info.type;
  const std::optional<Shape> shape = source.input(0)->info.static_shape();
  const bool is_signed = type == DataType::kInt4 || type == DataType::kInt8;
  if (!(is_signed || type == DataType::kUInt4 || type == DataType::kUInt8) || !shape || shape->size() != 2 ||
      element_count(*shape) == 0)
    return "its weights are not a matrix of 4-bit or 8-bit integers";
  if (!std::ranges::all_of(source.inputs(), is_constant_or_omitted) || !source.output()->sole_consumer())
    return "its weights are shared, or their scales are not constant";
  const bool has_one_scale = element_count(source.input(1)->constant()->shape()) == 1;
  const int64_t block_size = has_one_scale ? 0 : source.attributes.as<DequantizeAttributes>().block_size;
  if (!has_one_scale &&
      normalize_axis(source.attributes.as<DequantizeAttributes>().axis, 2) != (block_size > 0 ? 0 : 1))
    return "the scales are neither by column nor by blocks along the depth";
  if (block_size > 0 && (block_size < 16 || !std::has_single_bit(static_cast<uint64_t>(block_size))))
    return "the size of its blocks is not a power of two from 16 on";

  const BlockQuantizedMatrix matrix{(*shape)[0], (*shape)[1], static_cast<int>(bit_width(type)),
                                    block_size > 0 ? block_size : kBlockOfColumns};
  // Signed quantized values are shifted to start at 0, as their zero points are.
  const int sign_bit = is_signed ? matrix.middle() : 0;
  const auto quant = [&](const Tensor& tensor, int64_t index) {
    return (raw_elements<uint8_t>(tensor)[index] ^ sign_bit) & (2 * matrix.middle() - 1);
  };
  const Tensor quants = source.input(0)->constant()->load();
  const Tensor scales = converted(source.input(1)->constant()->load(), DataType::kFloat32);
  const Tensor zeros = source.input(2) ? source.input(2)->constant()->load() : Tensor::zeros(type, scales.shape());
  BlockQuantizedTensors weights(matrix);
  for (int64_t block = 0; block < matrix.blocks(); ++block) {
    for (int64_t col = 0; col < matrix.cols; ++col) {
      const int64_t index = (block * matrix.cols + col) % scales.size();
      weights.set_block(col, block, scales.values<float>()[index], quant(zeros, index));
      for (int64_t row = block * matrix.block_size; row < std::min((block + 1) * matrix.block_size, matrix.depth);
           ++row) {
        weights.set_weight(col, row, quant(quants, row * matrix.cols + col));
      }
    }
  }
  return build.cast(block_quantized_gemm(build, build.cast(matmul.input(0), DataType::kFloat32), weights.constants()),
                    matmul.output()->info.type);
}

// What the block-quantized kernel does not take is multiplied as floats.
Edge* as_float_gemm(const GraphBuilder& build, const Node& node) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(node.attributes);
  const Edge* const zeros = node.input(kZeros);
  const bool has_float_zeros = zeros && zeros->info.type != DataType::kUInt8;
  if (matrix.bits >= 4 && !node.input(kBlockIndices) && !has_float_zeros) return nullptr;
  if (!is_float32(node.output()) ||
      !std::all_of(node.inputs().begin() + 1, node.inputs().end(), is_constant_or_omitted))
    return nullptr;
  std::array<ConstantPtr, kBias> constants;
  for (size_t i = kQuants; i < constants.size(); ++i)
    constants[i] = node.input(i) ? node.input(i)->constant() : nullptr;
  const auto dequantize = [=] {
    std::array<Tensor, kBias> tensors;
    const auto load = [&](size_t input) {
      return constants[input] ? &(tensors[input] = constants[input]->load()) : nullptr;
    };
    const BlockQuantizedMatrix::Arrays arrays{load(kQuants), load(kScales), load(kZeros), load(kBlockIndices)};
    Tensor columns = Tensor::empty(DataType::kFloat32, {matrix.cols, matrix.depth});
    for (int64_t col = 0; col < matrix.cols; ++col) {
      matrix.dequantize_column(arrays, col, columns.mutable_values<float>().subspan(col * matrix.depth, matrix.depth));
    }
    return columns;
  };
  Edge* const columns =
      build.graph().add_constant(Constant::computed(DataType::kFloat32, {matrix.cols, matrix.depth}, dequantize));
  return add_optional(build, build.op("MatMul", {node.input(kActivations), build.op("Transpose", {columns})}),
                      node.input(kBias));
}

}  // namespace

BlockQuantizedTensors::BlockQuantizedTensors(const BlockQuantizedMatrix& matrix)
    : matrix_(matrix),
      quants_(Tensor::zeros(DataType::kUInt8, {matrix.cols, matrix.blocks(), matrix.block_size * matrix.bits / 8})),
      scales_(Tensor::zeros(DataType::kFloat32, {matrix.cols, matrix.blocks()})),
      zeros_(Tensor::zeros(DataType::kUInt8, {matrix.cols, matrix.zero_bytes()})),
      quant_bytes_(quants_.mutable_values<uint8_t>().data()) {}

void BlockQuantizedTensors::set_block(int64_t col, int64_t block, float scale, int zero) {
  scales_.mutable_values<float>()[col * matrix_.blocks() + block] = scale;
  set_quant(zeros_.mutable_values<uint8_t>().data() + col * matrix_.zero_bytes(), block, matrix_.bits, zero);
}

Edge* block_quantized_gemm(const GraphBuilder& build, Edge* a, const BlockQuantizedConstants& weights,
                           int64_t accuracy_level) {
  Operation gemm{
      .op_type = "MatMulNBits", .attributes = weights.matrix.attributes(), .domain = std::string(kMicrosoftDomain)};
  gemm.attributes.set({"accuracy_level", accuracy_level});
  std::vector<Edge*> inputs = weights.add_to(build.graph());
  inputs.insert(inputs.begin(), a);
  return build.node(std::move(gemm), std::move(inputs), 1)[0];
}

void add_block_quantized_gemm_rules(Rules& rules) {
  using namespace pattern;
  rules.push_back({"a block-quantized GEMM", op("MatMul", {"", op("DequantizeLinear", {constant("")}).as("weights")}),
                   to_block_quantized_gemm});
}

Edge* decompose_block_quantized_gemm(const GraphBuilder& build, const Node& node) {
  return is_block_quantized_gemm(node) ? as_float_gemm(build, node) : nullptr;
}

}  // namespace ferrule
