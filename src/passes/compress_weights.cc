#include "passes/compress_weights.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/narrow_float.h"
#include "ops/inference.h"
#include "ops/typed_attributes.h"
#include "passes/block_quantized_weights.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

// The range of each block is stretched to hold 0, which so stays exact.
BlockQuantizedTensors quantized(const Tensor& values, bool has_a_row_for_each_column, int bits, int64_t block_size) {
  const int64_t depth = values.dim(has_a_row_for_each_column ? 1 : 0);
  const BlockQuantizedMatrix matrix{depth, values.size() / depth, bits, block_size};
  const std::span<const float> data = values.values<float>();
  const auto highest = static_cast<float>((1 << bits) - 1);
  BlockQuantizedTensors result(matrix);
  for (int64_t block = 0; block < matrix.blocks(); ++block) {
    const int64_t begin = block * block_size;
    const int64_t end = std::min(begin + block_size, depth);
    for (int64_t col = 0; col < matrix.cols; ++col) {
      const auto weight = [&](int64_t row) {
        return data[has_a_row_for_each_column ? col * depth + row : row * matrix.cols + col];
      };
      float low = 0;
      float high = 0;
      for (int64_t row = begin; row < end; ++row) {
        low = std::min(low, weight(row));
        high = std::max(high, weight(row));
      }
      const float scale = std::max((high - low) / highest, std::numeric_limits<float>::min());
      const float zero = std::min(std::nearbyint(-low / scale), highest);
      result.set_block(col, block, scale, static_cast<int>(zero));
      for (int64_t row = begin; row < end; ++row) {
        result.set_weight(col, row,
                          static_cast<int>(std::clamp(std::nearbyint(weight(row) / scale) + zero, 0.0F, highest)));
      }
    }
  }
  return result;
}

class Compressor {
 public:
  explicit Compressor(WeightCompression compression) : compression_(compression) {}

  /// What is to replace a node's result, or null.
  Edge* compress(const GraphBuilder& build, const Node& node) {
    const bool is_table = node.is("Gather") && node.attributes.as<GatherAttributes>().axis == 0;
    const Edge* const weights = is_table                               ? node.input(0)
                                : node.is("MatMul") || node.is("Gemm") ? node.input(1)
                                                                       : nullptr;
    if (!is_float32(weights) || !weights->constant() || weights->info.rank() != 2 ||
        weights->constant()->byte_size() <= Constant::kSmallBytes)
      return nullptr;
    const ConstantPtr& constant = weights->constant();
    const Tensor values = constant->load();
    if (!std::ranges::all_of(values.values<float>(), [](float value) { return std::abs(value) <= kLargestHalf; }))
      return nullptr;
    return is_table ? compress_table(build, node, constant, values) : compress_gemm(build, node, constant, values);
  }

 private:
  Edge* fp16(const GraphBuilder& build, const ConstantPtr& constant) {
    ConstantPtr& narrowed = fp16_[constant];
    if (!narrowed) narrowed = Constant::converted(constant, DataType::kFloat16);
    return build.graph().add_constant(narrowed);
  }

  const BlockQuantizedConstants& block_quantized(const ConstantPtr& constant, const Tensor& values, bool by_rows,
                                                 int bits, int64_t block_size) {
    const auto key = std::tuple(constant, by_rows, bits, block_size);
    if (!block_quantized_.contains(key))
      block_quantized_.emplace(key, quantized(values, by_rows, bits, block_size).constants());
    return block_quantized_.at(key);
  }

  // Few of a table's rows are read, so fewer than 8 bits would gain no time.
  Edge* compress_table(const GraphBuilder& build, const Node& node, const ConstantPtr& constant, const Tensor& values) {
    const int64_t block_size = std::gcd<int64_t>(values.dim(1), 128);
    if (compression_ == WeightCompression::kFloat16 || block_size < 16) {
      return build.cast(build.op("Gather", {fp16(build, constant), node.input(1)}), DataType::kFloat32);
    }
    const std::vector<Edge*> arrays = block_quantized(constant, values, true, 8, block_size).add_to(build.graph());
    return build.node(
        {.op_type = "GatherBlockQuantized",
         .attributes = {{"bits", 8}, {"block_size", block_size}},
         .domain = std::string(kMicrosoftDomain)},
        {build.op("Reshape", {arrays[0], build.ints(values.shape())}), node.input(1), arrays[1], arrays[2]}, 1)[0];
  }

  Edge* compress_gemm(const GraphBuilder& build, const Node& node, const ConstantPtr& constant, const Tensor& values) {
    const Attributes& attributes = node.attributes;
    if (compression_ == WeightCompression::kFloat16) {
      std::vector<Edge*> inputs = node.inputs();
      inputs[1] = build.cast(fp16(build, constant), DataType::kFloat32);
      return build.op(node.op_type, inputs, attributes);
    }
    const auto gemm = attributes.as<GemmAttributes>();
    const bool has_nibbles = compression_ == WeightCompression::kInt4;
    const BlockQuantizedConstants& weights =
        block_quantized(constant, values, gemm.transposes_b, has_nibbles ? 4 : 8, has_nibbles ? 32 : 128);
    Edge* const a = gemm.transposes_a ? build.op("Transpose", {node.input(0)}) : node.input(0);
    const auto scaled = [&](Edge* x, float factor) {
      return x && factor != 1 ? build.op("Mul", {x, build.scalar(DataType::kFloat32, factor)}) : x;
    };
    return add_optional(
        build,
        scaled(block_quantized_gemm(build, a, weights, has_nibbles ? BlockQuantizedMatrix::kByteAccuracy : 0),
               gemm.alpha),
        scaled(node.input(2), gemm.beta));
  }

  WeightCompression compression_;
  std::map<ConstantPtr, ConstantPtr> fp16_;
  std::map<std::tuple<ConstantPtr, bool, int, int64_t>, BlockQuantizedConstants> block_quantized_;
};

}  // namespace

bool compress_weights(Graph& main, WeightCompression compression) {
  Compressor compressor(compression);
  bool has_changed = false;
  infer_shapes(
      main,
      [&](Graph& graph, Node& node) {
        Edge* const replacement = compressor.compress(GraphBuilder(graph, node), node);
        if (replacement) graph.replace_uses(node.output(), replacement);
        has_changed |= replacement != nullptr;
      },
      Composites::kKeepSource);
  return has_changed;
}

}  // namespace ferrule
