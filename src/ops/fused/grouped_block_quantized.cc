#include "ops/fused/grouped_block_quantized.h"

#include <numeric>

#include "ops/fused/fused.h"
#include "ops/grouped_matmul.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"

namespace ferrule {
namespace {

constexpr std::string_view kGroupedMatMulNBits = "GroupedMatMulNBits";

void grouped_nbits_rule(ShapeContext& context) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  require_type(context, kGroupWeights, {DataType::kUInt8});
  require_type(context, kGroupZeros, {DataType::kUInt8});
  const Dim rows = context.input(kGroupRows).dim(0);
  const Dim groups = context.input(kGroupWeights).dim(0);
  context.set_shape(0, {rows, context.input(kGroupIndices).dim(1), matrix.cols});
  require_shape(context, kGroupRows, {rows, matrix.depth}, "the input");
  require_shape(context, kGroupIndices, {rows, Dim()}, "the group indices");
  require_shape(context, kGroupWeights, {groups, matrix.cols, matrix.quant_bytes()}, "the weights");
  require_shape(context, kGroupBias, {groups, matrix.cols}, "the bias");
  require_shape(context, kGroupScales, {groups, matrix.cols, matrix.blocks()}, "the scales");
  require_shape(context, kGroupZeros, {groups, matrix.cols, matrix.zero_bytes()}, "the zero points");
}

void grouped_nbits_kernel(KernelContext& context) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  const BlockQuantizedMatrix::Arrays arrays{&context.input(kGroupWeights), &context.input(kGroupScales),
                                            context.optional_input(kGroupZeros), nullptr};
  const std::span<const int64_t> groups = context.input(kGroupIndices).values<int64_t>();
  const std::span<float> y = context.output().mutable_values<float>();
  const WorkerScratch<float> columns(context, matrix.depth);
  for_each_item(context, std::ssize(y), 4 * matrix.depth, [&](int64_t item, int worker) {
    const int64_t selection = item / matrix.cols;
    const int64_t col = checked_group(groups[selection], arrays.quants->dim(0)) * matrix.cols + item % matrix.cols;
    const float* const row =
        context.input(kGroupRows).values<float>().data() + selection / context.output().dim(1) * matrix.depth;
    matrix.dequantize_column(arrays, col, columns[worker]);
    const double bias = context.has_input(kGroupBias) ? context.input(kGroupBias).values<float>()[col] : 0;
    y[item] = static_cast<float>(std::inner_product(row, row + matrix.depth, columns[worker].begin(), bias));
  });
}

// Every group is computed, which keeps the weights small.
std::vector<Edge*> expand_grouped_nbits(const GraphBuilder& build, const Node& node) {
  BlockQuantizedMatrix all = BlockQuantizedMatrix::of(node.attributes);
  const int64_t groups = required_size(node.input(kGroupWeights), 0, "the number of experts");
  const int64_t width = std::exchange(all.cols, all.cols * groups);
  const auto flat = [&](size_t input) { return node.input(input) ? build.reshape(node.input(input), {-1}) : nullptr; };
  Edge* const quants = build.reshape(node.input(kGroupWeights), {all.cols, all.blocks(), -1});
  Edge* const products = build.node(
      {.op_type = "MatMulNBits", .attributes = all.attributes(), .domain = std::string(kMicrosoftDomain)},
      {node.input(kGroupRows), quants, flat(kGroupScales), flat(kGroupZeros), nullptr, flat(kGroupBias)}, 1)[0];
  return {build.op("GatherND",
                   {build.reshape(products, {0, groups, width}),
                    build.op("Unsqueeze", {node.input(kGroupIndices), build.ints({2})})},
                   {{"batch_dims", 1}})};
}

}  // namespace

bool is_grouped_block_quantized_gemm(const Operation& operation) { return is_fused(operation, kGroupedMatMulNBits); }

Edge* build_grouped_block_quantized_gemm(const GraphBuilder& build, Edge* rows,
                                         const GroupedBlockQuantizedWeights& weights, Edge* groups, Edge* bias) {
  return build.node({.op_type = std::string(kGroupedMatMulNBits),
                     .attributes = weights.matrix.attributes(),
                     .domain = std::string(kFusedDomain)},
                    {rows, weights.quants, groups, bias, weights.scales, weights.zeros}, 1)[0];
}

void add_grouped_block_quantized_op(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kGroupedMatMulNBits,
                .inputs = {3, 6},
                .attributes = BlockQuantizedMatrix::kAttributeNames,
                .shape_rule = grouped_nbits_rule,
                .kernel = grouped_nbits_kernel,
                .traits = kContracts,
                .expand = expand_grouped_nbits});
}

}  // namespace ferrule
