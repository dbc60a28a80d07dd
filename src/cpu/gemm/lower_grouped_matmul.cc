// GroupedMatMul, as the experts of a mixture use it. The rows are sorted by group, so each matrix is read once for
// many.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/integer_math.h"
#include "cpu/gemm/lower_gemm.h"
#include "cpu/quantized/lower_block_quantized_gemm.h"
#include "ops/fused/grouped_block_quantized.h"
#include "ops/grouped_matmul.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kMostRowsInBatch = 48;
constexpr int64_t kColumnsPerTask = 256;

// Selections that are neighbours once they are sorted, and have one group.
struct RowBatch {
  int64_t group;
  Range selections;
};

// Fills `order` with the selections by group, and `batches` with its pieces. Returns how many of those there are.
int64_t sort_into_batches(std::span<const int64_t> groups, int64_t group_count, int64_t most_rows, int64_t* order,
                          RowBatch* batches) {
  for (const int64_t group : groups) checked_group(group, group_count);
  std::iota(order, order + groups.size(), 0);
  std::sort(order, order + groups.size(),
            [&](int64_t a, int64_t b) { return std::pair(groups[a], a) < std::pair(groups[b], b); });
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    const int64_t group = groups[order[i]];
    if (count == 0 || batches[count - 1].group != group || batches[count - 1].selections.size() == most_rows)
      batches[count++] = {group, {i, i}};
    ++batches[count - 1].selections.end;
  }
  return count;
}

struct BatchScratch {
  BatchScratch(Carver&& memory, const PackedMatrix& weights, int64_t bands)
      : rows(memory.take<float>(kMostRowsInBatch * weights.depth)),
        packed_rows(memory.take<std::byte>(packed_bytes_for(weights, kMostRowsInBatch))),
        of_kernel(memory.take<std::byte>(kernel_scratch_bytes(weights))),
        sums(memory.take<float>(kMostRowsInBatch * weights.widest_part(bands))),
        bytes(memory.bytes()) {}

  float* rows;
  std::byte* packed_rows;
  std::byte* of_kernel;
  float* sums;
  size_t bytes;
};

class GroupedMatMulKernel final : public Kernel {
 public:
  GroupedMatMulKernel(const SimdKernels& simd, const PackedMatrix& weights) : simd_(simd), weights_(weights) {}

  bool has_packed(size_t input) const override { return input == kGroupWeights || input >= kGroupScales; }

  bool bind(Binder& binder) const override {
    const View x = binder.contiguous(binder.input(kGroupRows));
    const View groups = binder.contiguous(binder.converted(binder.input(kGroupIndices), DataType::kInt64));
    const View bias = binder.contiguous(binder.input(kGroupBias));
    const View y = binder.allocate_output();
    const int64_t selections = groups.size();
    const View order = binder.allocate(DataType::kInt64, {selections}, {0});
    const View batches = binder.allocate(DataType::kUInt8, {selections * int64_t{sizeof(RowBatch)}}, {0});
    const int64_t group_count = binder.input(kGroupWeights).shape[0];
    const PackedMatrix weights =
        with_cheapest_kernel(simd_, weights_, std::min(ceil_div(selections, group_count), kMostRowsInBatch));
    const int64_t bands = std::min(ceil_div(weights.cols, kColumnsPerTask), weights.panel_count());
    const bool takes_many_rows =
        std::isfinite(weights.kernel->cost({1, kMostRowsInBatch, weights.cols, weights.depth}));
    const int64_t most_rows = takes_many_rows ? kMostRowsInBatch : weights.kernel->tile.rows;
    const int64_t depth = weights.depth;
    const int64_t width = weights.cols;

    binder.emit(
        {.kernel = "grouped gemm",
         .reads = {x, groups, bias},
         .writes = {y, order, batches},
         .scratch_bytes = BatchScratch(Carver(nullptr), weights, bands).bytes,
         .flops = 2.0 * static_cast<double>(y.size() * depth),
         .weight_bytes = std::min(selections, group_count) * weights.byte_size()},
        [=, this](const Frame& frame) {
          const Cores cores = cores_of(simd_, frame);
          auto* const sorted = frame.at<int64_t>(order.address);
          const int64_t count = sort_into_batches({frame.at<int64_t>(groups.address), static_cast<size_t>(selections)},
                                                  group_count, most_rows, sorted, frame.at<RowBatch>(batches.address));
          cores.threads.for_each(count * bands, [&](int64_t task, int worker) {
            const auto [group, some] = frame.at<RowBatch>(batches.address)[task / bands];
            const Range cols = weights.part(bands, task % bands);
            const BatchScratch scratch(Carver(cores.scratch<std::byte>(worker)), weights, bands);
            for (int64_t i = 0; i < some.size(); ++i)
              std::copy_n(frame.at(x.address) + sorted[some.begin + i] / groups.shape[1] * depth, depth,
                          scratch.rows + i * depth);
            const PackedMatrix matrix = weights.item(group);
            multiply({.rows = some.size(),
                      .a = packed_for(matrix, {scratch.rows, depth}, some.size(), scratch.packed_rows),
                      .b = matrix.columns(cols),
                      .c = {scratch.sums, cols.size()},
                      .scratch = scratch.of_kernel});
            const float* const addend = bias.exists() ? frame.at(bias.address) + group * width + cols.begin : nullptr;
            for (int64_t i = 0; i < some.size(); ++i) {
              simd_.pointwise({.opcode = addend ? Opcode::kAdd : Opcode::kCopy,
                               .rows = 1,
                               .cols = cols.size(),
                               .arguments = {{scratch.sums + i * cols.size()}, {addend}},
                               .result = {frame.at(y.address) + sorted[some.begin + i] * width + cols.begin}});
            }
          });
        });
    return true;
  }

 private:
  const SimdKernels& simd_;
  PackedMatrix weights_;
};

}  // namespace

std::unique_ptr<Kernel> lower_grouped_matmul(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (is_grouped_block_quantized_gemm(node)) {
    const std::optional<PackedMatrix> packed =
        pack_block_quantized(lowering, BlockQuantizedMatrix::of(node.attributes), node.input(kGroupWeights),
                             node.input(kGroupScales), node.input(kGroupZeros));
    return packed ? std::make_unique<GroupedMatMulKernel>(lowering.simd, *packed) : nullptr;
  }
  const Constant* const weights = lowering.group.constant(node.input(kGroupWeights));
  if (weights == nullptr || weights->byte_size() == 0 || weights->shape().size() != 3) return nullptr;
  const bool is_transposed = node.attributes.as<GroupedMatMulAttributes>().transposes_b;
  const StoredMatrices stored{weights->shape()[is_transposed ? 2 : 1], weights->shape()[is_transposed ? 1 : 2],
                              is_transposed};
  return std::make_unique<GroupedMatMulKernel>(lowering.simd, pack_constant(lowering, *weights, stored));
}

}  // namespace ferrule::cpu
