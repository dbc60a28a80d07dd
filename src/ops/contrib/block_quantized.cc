#include "ops/contrib/block_quantized.h"

#include <bit>

#include "core/convert.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"

namespace ferrule {
namespace {

using enum BlockQuantizedMatrix::Input;

int bits_of(const Attributes& attributes) {
  const int64_t bits = attributes.integer("bits", 4);
  check(bits == 2 || bits == 4 || bits == 8, "attribute 'bits' must be 2, 4 or 8, not {}", bits);
  return static_cast<int>(bits);
}

int64_t block_size_of(const Attributes& attributes) {
  const int64_t size = count_attribute(attributes, "block_size", 128);
  check(size >= 16 && std::has_single_bit(static_cast<uint64_t>(size)),
        "attribute 'block_size' must be a power of two of at least 16, not {}", size);
  return size;
}

// Files differ in whether they flatten these arrays.
void require_count(const ShapeContext& context, size_t index, int64_t expected, std::string_view what) {
  if (!context.has_input(index) || !context.input(index).shape) return;
  const Dim count = product(context.shape(index));
  check(!differs(count, expected), "{} must have {} elements, but the shape is {}", what, expected,
        context.shape(index));
}

void matmul_nbits_rule(ShapeContext& context) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  require_type(context, kActivations, {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16});
  require_common_type(context, kFloats, {kScales, kBias});
  require_type(context, kQuants, {DataType::kUInt8});
  require_type(context, kZeros, {DataType::kUInt8, context.type(kActivations)});
  require_type(context, kBlockIndices, {DataType::kInt32});
  require_count(context, kQuants, checked_multiply(matrix.cols, matrix.quant_bytes()), "the weights");
  require_count(context, kScales, matrix.cols * matrix.blocks(), "the scales");
  const bool has_packed_zeros = context.has_input(kZeros) && context.type(kZeros) == DataType::kUInt8;
  require_count(context, kZeros, matrix.cols * (has_packed_zeros ? matrix.zero_bytes() : matrix.blocks()),
                "the zero points");
  if (context.has_input(kBlockIndices) && context.input(kBlockIndices).dim(0) != matrix.padded_depth()) {
    require_shape(context, kBlockIndices, {matrix.depth}, "the block indices");
  }
  require_shape(context, kBias, {matrix.cols}, "the bias");
  Dims shape = shape_of_least_rank(context, kActivations, 1);
  check(!differs(shape.back(), matrix.depth), "the input's shape is {}, but attribute 'K' is {}", shape, matrix.depth);
  shape.back() = matrix.cols;
  context.set_shape(0, shape);
}

void matmul_nbits_kernel(KernelContext& context) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  const std::span<const float> a = context.input(kActivations).values<float>();
  const BlockQuantizedMatrix::Arrays arrays{&context.input(kQuants), &context.input(kScales),
                                            context.optional_input(kZeros), context.optional_input(kBlockIndices)};
  const std::span<float> y = context.output().mutable_values<float>();
  const WorkerScratch<float> columns(context, matrix.depth);
  for_each_item(context, matrix.cols, std::ssize(a), [&](int64_t col, int worker) {
    const std::span<float> weights = columns[worker];
    matrix.dequantize_column(arrays, col, weights);
    for (int64_t row = 0; row < std::ssize(a) / matrix.depth; ++row) {
      double sum = context.has_input(kBias) ? context.input(kBias).values<float>()[col] : 0;
      for (int64_t k = 0; k < matrix.depth; ++k) sum += double{a[row * matrix.depth + k]} * weights[k];
      y[row * matrix.cols + col] = static_cast<float>(sum);
    }
  });
}

void gather_rule(ShapeContext& context) {
  using enum BlockQuantizedTable::Input;
  context.set_type(0, context.type(kTableScales));
  require_type(context, kTable, {DataType::kUInt8, DataType::kInt4, DataType::kUInt4});
  require_type(context, kIndices, {DataType::kInt32, DataType::kInt64});
  require_type(context, kTableScales, {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16});
  context.require_same_type(kTable, kTableZeros);
  Dims quants = shape_of_least_rank(context, kTable, 1);
  const BlockQuantizedTable table(context.attributes(), context.type(kTable), quants.size());
  check(table.bits == 8 || table.block_axis + 1 == std::ssize(quants),
        "packed values must have their blocks along the last axis");
  quants.back() = quants.back() * table.quants_in_element();
  Dims blocks = quants;
  Dim& count = blocks[table.block_axis];
  count = (count + (table.block_size - 1)) / table.block_size;
  require_shape(context, kTableScales, blocks, "the scales");
  count = (count + (table.quants_in_element() - 1)) / table.quants_in_element();
  require_shape(context, kTableZeros, blocks, "the zero points");
  Dims shape(quants.begin(), quants.begin() + table.gather_axis);
  shape.append(context.shape(kIndices).begin(), context.shape(kIndices).end());
  shape.append(quants.begin() + table.gather_axis + 1, quants.end());
  context.set_shape(0, shape);
}

// The scales are not widened beforehand, since few of them are read.
void gather_kernel(KernelContext& context) {
  using enum BlockQuantizedTable::Input;
  const Tensor& data = context.input(kTable);
  const Tensor& scales = context.input(kTableScales);
  const Tensor* const zeros = context.optional_input(kTableZeros);
  const BlockQuantizedTable table(context.attributes(), data.type(), data.shape().size());
  Shape shape = data.shape();
  shape.back() *= table.quants_in_element();
  const int sign_bit = data.type() == DataType::kInt4 ? 8 : 0;
  const auto quant_of = [&](const Tensor& tensor, int64_t index) -> int {
    const int quant = quant_at(raw_elements<uint8_t>(tensor), index, table.bits);
    // Signed quantized values are shifted, as their zero points are. A 4-bit element has a byte of its own.
    return data.type() == DataType::kUInt8 ? quant : (quant ^ sign_bit) & 15;
  };
  const auto scale_of = [&](int64_t index) {
    return scales.type() == DataType::kFloat32
               ? raw_elements<float>(scales)[index]
               : static_cast<float>(decode_narrow_float(raw_elements<uint16_t>(scales)[index], scales.type()));
  };
  const int middle = data.type() == DataType::kUInt8 ? 1 << (table.bits - 1) : sign_bit;
  const int64_t length = shape[table.block_axis];
  const int64_t step = size_between(shape, table.block_axis + 1, shape.size());
  const int64_t blocks = scales.dim(table.block_axis);
  const int64_t zeros_in_lane = round_up(blocks, table.quants_in_element());
  const auto value_at = [&](int64_t index) {
    const int64_t lane = index / step / length;
    const int64_t block = index / step % length / table.block_size;
    const int zero = zeros ? quant_of(*zeros, (lane * zeros_in_lane + block) * step + index % step) : middle;
    return static_cast<float>(quant_of(data, index) - zero) * scale_of((lane * blocks + block) * step + index % step);
  };

  const std::span<const int64_t> indices =
      context.scratch_converted(context.input(kIndices), DataType::kInt64).values<int64_t>();
  const int64_t size = shape[table.gather_axis];
  const int64_t width = size_between(shape, table.gather_axis + 1, shape.size());
  compute_as(context, DataType::kFloat32, context.output(), [&](Tensor& y) {
    float* const rows = y.mutable_values<float>().data();
    for_each_item(context, y.size() / width, 16 * width, [&](int64_t row, int /*worker*/) {
      const int64_t source = row / std::ssize(indices) * size + normalize_index(indices[row % indices.size()], size);
      for (int64_t i = 0; i < width; ++i) rows[row * width + i] = value_at(source * width + i);
    });
  });
}

}  // namespace

BlockQuantizedTable::BlockQuantizedTable(const Attributes& attributes, DataType type, size_t rank)
    : bits(type == DataType::kUInt8 ? bits_of(attributes) : 8),
      block_size(block_size_of(attributes)),
      gather_axis(normalize_axis(attributes.integer("gather_axis", 0), rank)),
      block_axis(normalize_axis(attributes.integer("quantize_axis", 1), rank)) {}

BlockQuantizedMatrix BlockQuantizedMatrix::of(const Attributes& attributes) {
  if (attributes.flag("weight_prepacked"))
    fail(ErrorCode::kUnsupported, "weights that were packed for another engine's kernels are not supported");
  return {count_attribute(attributes, "K"), count_attribute(attributes, "N"), bits_of(attributes),
          block_size_of(attributes), attributes.integer("accuracy_level", 0)};
}

void BlockQuantizedMatrix::dequantize_column(const Arrays& arrays, int64_t col, std::span<float> weights) const {
  const uint8_t* const quants = raw_elements<uint8_t>(*arrays.quants) + col * quant_bytes();
  const float* const scales = raw_elements<float>(*arrays.scales) + col * blocks();
  const auto zero_of = [&](int64_t block) -> float {
    if (arrays.zeros == nullptr) return static_cast<float>(middle());
    if (arrays.zeros->type() != DataType::kUInt8) return raw_elements<float>(*arrays.zeros)[col * blocks() + block];
    return static_cast<float>(quant_at(raw_elements<uint8_t>(*arrays.zeros) + col * zero_bytes(), block, bits));
  };
  int64_t k = 0;
  // Whole blocks of the usual kind, in a loop that the compiler makes vectors of.
  for (int64_t block = 0; bits == 4 && !arrays.block_indices && k + block_size <= depth; ++block, k += block_size) {
    const float zero = zero_of(block);
    const float scale = scales[block];
    const uint8_t* const pairs = quants + k / 2;
    float* const target = &weights[k];
    const int64_t count = block_size / 2;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const int pair = pairs[i];
      target[2 * i] = (static_cast<float>(pair & 15) - zero) * scale;
      target[2 * i + 1] = (static_cast<float>(pair >> 4) - zero) * scale;
    }
  }
  for (; k < depth; ++k) {
    const int64_t block = arrays.block_indices
                              ? normalize_index(raw_elements<int32_t>(*arrays.block_indices)[k], blocks())
                              : k / block_size;
    weights[k] = (static_cast<float>(quant_at(quants, k, bits)) - zero_of(block)) * scales[block];
  }
}

void add_contrib_block_quantized_ops(Registry& registry) {
  registry.add({.domain = kMicrosoftDomain,
                .name = "GatherBlockQuantized",
                .inputs = {3, 4},
                .attributes = "bits block_size gather_axis quantize_axis",
                .shape_rule = gather_rule,
                .kernel = gather_kernel});
  registry.add({.domain = kMicrosoftDomain,
                .name = "MatMulNBits",
                .inputs = {3, 6},
                .attributes = "K N accuracy_level bits block_size weight_prepacked",
                .shape_rule = matmul_nbits_rule,
                .kernel = matmul_nbits_kernel,
                .traits = kWidens | kContracts});
}

}  // namespace ferrule
