#include "cpu/reduce/lower_reduction.h"

#include <algorithm>
#include <cfloat>

#include "core/integer_math.h"
#include "cpu/elementwise/lower_expression.h"
#include "ops/reduce.h"

namespace ferrule::cpu {
namespace {

// Longer columns are reduced in pieces of this length. That bounds the rounding error, and lets threads share them.
constexpr int64_t kLongestColumn = 256;
constexpr int64_t kColumnsPerTask = 16 * kMaxLanes;

// An array without gaps, as [outer][length][inner], which is reduced along the middle.
struct Lanes {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

std::optional<Lanes> lanes_in(const Shape& shape, const SmallVector<bool>& reduced, const Axes& order) {
  Lanes lanes;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if (reduced[axis] && lanes.inner > 1) return std::nullopt;
    (reduced[axis] ? lanes.length : lanes.length > 1 ? lanes.inner : lanes.outer) *= shape[axis];
  }
  return lanes;
}

void emit_rows(Binder& binder, const SimdKernels& simd, const View& x, Lanes lanes, Reduction reduction, float scale,
               const View& y) {
  binder.emit({.kernel = "reduce", .reads = {x}, .writes = {y}}, [=, &simd, from = x.address,
                                                                  to = y.address](const Frame& frame) {
    frame.environment.threads.for_ranges(lanes.outer, grain_for(lanes.length), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        frame.at(to)[row] = scale * simd.reduce_row(reduction, frame.at(from) + row * lanes.length, lanes.length);
      }
    });
  });
}

void emit_columns(Binder& binder, const SimdKernels& simd, const View& x, Lanes lanes, Reduction reduction, float scale,
                  const View& y) {
  const int64_t pieces = ceil_div(lanes.length, kLongestColumn);
  const int64_t bands = ceil_div(lanes.inner, kColumnsPerTask);
  const View target = pieces == 1 ? y : binder.allocate_floats(lanes.outer * pieces * lanes.inner);
  binder.emit({.kernel = "reduce", .reads = {x}, .writes = {target}},
              [=, &simd, from = x.address, to = target.address](const Frame& frame) {
                const auto reduce = [&](int64_t begin, int64_t end, int) {
                  for (int64_t task = begin; task < end; ++task) {
                    const Range cols = part_of(lanes.inner, bands, task % bands, kMaxLanes);
                    const Range rows = part_of(lanes.length, pieces, task / bands % pieces);
                    const int64_t first_row = task / bands / pieces * lanes.length + rows.begin;
                    simd.reduce_columns(reduction, {frame.at(from) + first_row * lanes.inner + cols.begin, lanes.inner},
                                        rows.size(), cols.size(), pieces == 1 ? scale : 1,
                                        frame.at(to) + task / bands * lanes.inner + cols.begin);
                  }
                };
                frame.environment.threads.for_ranges(lanes.outer * pieces * bands,
                                                     grain_for(lanes.length / pieces * lanes.inner / bands), reduce);
              });
  if (pieces == 1) return;
  emit_columns(binder, simd, target, {lanes.outer, pieces, lanes.inner},
               reduction == Reduction::kSumOfSquares ? Reduction::kSum : reduction, scale, y);
}

Reduction reduction_of(const Node& node) {
  if (node.is("ReduceMax") || node.is("GlobalMaxPool")) return Reduction::kMax;
  if (node.is("ReduceL2") || node.is("ReduceSumSquare")) return Reduction::kSumOfSquares;
  return node.is("ReduceMin") ? Reduction::kMin : Reduction::kSum;
}

}  // namespace

View emit_reduction(Binder& binder, const SimdKernels& simd, const View& x, const SmallVector<bool>& reduced,
                    Reduction reduction, float scale) {
  Axes order = order_like(x, x.shape);
  if (!lanes_in(x.shape, reduced, order))
    std::ranges::stable_partition(order, [&](int64_t axis) { return !reduced[axis]; });
  Lanes lanes = lanes_in(x.shape, reduced, order).value_or(Lanes());
  if (lanes.inner == 1 && are_short_rows(lanes.outer, lanes.length)) {
    std::ranges::stable_partition(order, [&](int64_t axis) { return reduced[axis]; });
    lanes = {1, lanes.length, lanes.outer};
  }
  Shape shape = x.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = reduced[axis] ? 1 : shape[axis];
  View y = binder.allocate(x.type, shape, order);
  (lanes.inner == 1 ? emit_rows : emit_columns)(binder, simd, binder.in_order(x, order), lanes, reduction, scale, y);
  return y;
}

SmallVector<bool> spatial_axes(size_t rank) {
  SmallVector<bool> flags(rank, true);
  flags[0] = flags[1] = false;
  return flags;
}

PointwiseProgram exp_of_difference() {
  PointwiseProgram program;
  program.apply(Opcode::kExp, {program.apply(Opcode::kSub, {program.operand(0), program.operand(1)})});
  return program;
}

std::unique_ptr<Kernel> lower_log_sum_exp(const Lowering& lowering) {
  PointwiseProgram finite;
  finite.apply(Opcode::kClamp, {finite.operand(0)}, -FLT_MAX, FLT_MAX);
  PointwiseProgram undo;
  undo.apply(Opcode::kAdd, {undo.apply(Opcode::kLog, {undo.operand(0)}), undo.operand(1)});
  return make_kernel([=, &simd = lowering.simd](Binder& binder) {
    const View& x = binder.input(0);
    if (x.size() == 0) return false;
    const SmallVector<bool> reduced = reduced_axes(binder.attributes(), x.rank(), binder.value(1));
    const View peaks = emit_reduction(binder, simd, x, reduced, Reduction::kMax, 1);
    const View shifts = emit_pointwise(binder, simd, finite, {peaks}, peaks.shape);
    const View powers = emit_pointwise(binder, simd, exp_of_difference(), {x, shifts}, x.shape);
    const View sums = emit_reduction(binder, simd, powers, reduced, Reduction::kSum, 1);
    binder.set_output(
        0, binder.reshaped(emit_pointwise(binder, simd, undo, {sums, shifts}, sums.shape), binder.output().shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_reduction(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd, &node = lowering.group.first()](Binder& binder) {
    const View& x = binder.input(0);
    if (x.size() == 0) return false;
    const SmallVector<bool> reduced = node.op_type.starts_with("Global")
                                          ? spatial_axes(x.rank())
                                          : reduced_axes(node.attributes, x.rank(), binder.value(1));
    const bool is_mean = node.is("ReduceMean") || node.is("GlobalAveragePool");
    const int64_t count = is_mean ? x.size() / binder.output().size() : 1;
    View y = emit_reduction(binder, simd, x, reduced, reduction_of(node), 1 / static_cast<float>(count));
    if (node.is("ReduceL2")) {
      PointwiseProgram root;
      root.apply(Opcode::kSqrt, {root.operand(0)});
      y = emit_pointwise(binder, simd, root, {y}, y.shape);
    }
    binder.set_output(0, binder.reshaped(y, binder.output().shape));
    return true;
  });
}

}  // namespace ferrule::cpu
