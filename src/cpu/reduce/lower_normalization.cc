// Softmax, and the normalizations that take their statistics from the input.
#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/elementwise/lower_expression.h"
#include "cpu/reduce/lower_reduction.h"

namespace ferrule::cpu {
namespace {

// Emits `transform(frame, row, x, y)` for each run of `length` elements of the input, once that lies in `order`.
template <class Transform>
void emit_row_by_row(Binder& binder, Work work, const Axes& order, int64_t length, Transform transform) {
  const View x = binder.in_order(binder.input(0), order);
  const View y = binder.allocate_output(0, order);
  work.overwritable = {static_cast<int>(work.reads.size())};
  work.reads.push_back(x);
  work.writes = {y};
  binder.emit(work, [=, rows = x.size() / length, from = x.address, to = y.address](const Frame& frame) {
    frame.environment.threads.for_ranges(rows, grain_for(2 * length), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        transform(frame, row, frame.at(from) + row * length, frame.at(to) + row * length);
      }
    });
  });
}

// The order of `x` if that ends with the axes [first, last), and otherwise the natural one with those moved to the end.
Axes order_ending_with(const View& x, size_t first, size_t last) {
  Axes order = order_like(x, x.shape);
  if (x.joint_stride(first, last) != 1) order = natural_order(x.rank());
  const auto moved = std::ranges::remove_if(
      order, [&](int64_t axis) { return std::cmp_greater_equal(axis, first) && std::cmp_less(axis, last); });
  std::iota(moved.begin(), moved.end(), first);
  return order;
}

// A scale or bias as one row, if it is the same for all rows.
std::optional<View> as_row(Binder& binder, const View& parameter, const Shape& row) {
  if (!parameter.exists()) return parameter;
  const size_t lead = parameter.rank() - std::min(parameter.rank(), row.size());
  if (parameter.type != DataType::kFloat32 || size_between(parameter.shape, 0, lead) != 1) return std::nullopt;
  return binder.contiguous(binder.reshaped(parameter, std::span(parameter.shape).subspan(lead)).broadcast(row));
}

View emit_softmax_of_columns(Binder& binder, const SimdKernels& simd, View x, size_t axis) {
  Axes order = order_like(x, x.shape);
  std::ranges::stable_partition(order, [&](int64_t other) { return std::cmp_equal(other, axis); });
  x = binder.in_order(x, order);
  SmallVector<bool> reduced(x.rank(), false);
  reduced[axis] = true;
  PointwiseProgram divide;
  divide.apply(Opcode::kDiv, {divide.operand(0), divide.operand(1)});
  const View peaks = emit_reduction(binder, simd, x, reduced, Reduction::kMax, 1);
  const View powers = emit_pointwise(binder, simd, exp_of_difference(), {x, peaks}, x.shape, order);
  const View sums = emit_reduction(binder, simd, powers, reduced, Reduction::kSum, 1);
  return emit_pointwise(binder, simd, divide, {powers, sums}, x.shape, order);
}

// A plane at a time, while that is in the cache. Returns false unless the planes are apart, and enough to share out.
bool emit_normalization_of_planes(Binder& binder, const SimdKernels& simd) {
  constexpr int64_t kLeastPlanes = 8;
  const View& x = binder.input(0);
  const int64_t length = size_between(x.shape, 2, x.rank());
  if (!x.is_contiguous() || length < 4 * kMaxLanes || x.size() / length < kLeastPlanes) return false;
  const View scale = binder.contiguous(binder.input(1));
  const View bias = binder.contiguous(binder.input(2));
  emit_row_by_row(
      binder, {.kernel = "instance norm", .reads = {scale, bias}}, natural_order(x.rank()), length,
      [&simd, length, channels = x.shape[1], epsilon = binder.attributes().as<NormalizationAttributes>().epsilon,
       scale = scale.address, bias = bias.address](const Frame& frame, int64_t plane, const float* from, float* to) {
        simd.normalize(from, length, true, epsilon, frame.at(scale) + plane % channels,
                       frame.at(bias) + plane % channels, 0, to);
      });
  return true;
}

}  // namespace

std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering) {
  const auto softmax = lowering.group.first().is("Softmax") ? lowering.simd.softmax : lowering.simd.log_softmax;
  return make_kernel([softmax, &simd = lowering.simd](Binder& binder) {
    const View& x = binder.input(0);
    const size_t axis = normalize_axis(binder.attributes().as<SoftmaxAttributes>().axis, x.rank());
    const int64_t length = x.shape[axis];
    if (binder.operation().is("Softmax") && are_short_rows(x.size() / length, length)) {
      binder.set_output(0, emit_softmax_of_columns(binder, simd, x, axis));
      return true;
    }
    emit_row_by_row(binder, {.kernel = "softmax"}, order_ending_with(x, axis, axis + 1), length,
                    [=](const Frame&, int64_t /*row*/, const float* from, float* to) { softmax(from, length, to); });
    return true;
  });
}

std::unique_ptr<Kernel> lower_layer_normalization(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (node.output(1) || node.output(2) || node.output()->info.type != DataType::kFloat32) return nullptr;
  return make_kernel([normalize = lowering.simd.normalize, centered = node.is("LayerNormalization")](Binder& binder) {
    const View& x = binder.input(0);
    const size_t axis = normalize_axis(binder.attributes().as<LayerNormalizationAttributes>().axis, x.rank());
    const Shape row = std::span(x.shape).subspan(axis);
    const std::optional<View> scale = as_row(binder, binder.input(1), row);
    const std::optional<View> bias = as_row(binder, binder.input(2), row);
    if (!scale || !bias) return false;
    const int64_t length = element_count(row);
    emit_row_by_row(binder, {.kernel = "layer norm", .reads = {*scale, *bias}}, order_ending_with(x, axis, x.rank()),
                    length,
                    [=, epsilon = binder.attributes().as<NormalizationAttributes>().epsilon, scale = scale->address,
                     bias = bias->address](const Frame& frame, int64_t /*row*/, const float* from, float* to) {
                      normalize(from, length, centered, epsilon, frame.at(scale), frame.at(bias), 1, to);
                    });
    return true;
  });
}

std::unique_ptr<Kernel> lower_instance_normalization(const Lowering& lowering) {
  PointwiseProgram center;
  center.apply(Opcode::kSub, {center.operand(0), center.operand(1)});
  PointwiseProgram gain;
  const int epsilon = gain.constant(lowering.group.first().attributes.as<NormalizationAttributes>().epsilon);
  const int deviation = gain.apply(Opcode::kSqrt, {gain.apply(Opcode::kAdd, {gain.operand(0), epsilon})});
  gain.apply(Opcode::kDiv, {gain.operand(1), deviation});
  PointwiseProgram affine;
  affine.apply(Opcode::kAdd, {affine.apply(Opcode::kMul, {affine.operand(0), affine.operand(1)}), affine.operand(2)});

  return make_kernel(
      [=, &simd = lowering.simd](Binder& binder) {
        const View& x = binder.input(0);
        if (x.rank() < 3) return false;
        if (emit_normalization_of_planes(binder, simd)) return true;
        Shape per_channel(x.rank() - 1, 1);
        per_channel[0] = x.shape[1];
        const auto mean = [&](const View& values, Reduction reduction) {
          const auto count = static_cast<float>(size_between(x.shape, 2, x.rank()));
          return emit_reduction(binder, simd, values, spatial_axes(x.rank()), reduction, 1 / count);
        };
        const View centered = emit_pointwise(binder, simd, center, {x, mean(x, Reduction::kSum)}, x.shape);
        const View variance = mean(centered, Reduction::kSumOfSquares);
        const View factor = emit_pointwise(binder, simd, gain,
                                           {variance, binder.reshaped(binder.input(1), per_channel)}, variance.shape);
        const View bias = binder.reshaped(binder.input(2), per_channel);
        binder.set_output(0, emit_pointwise(binder, simd, affine, {centered, factor, bias}, x.shape));
        return true;
      },
      follows_first_input);
}

}  // namespace ferrule::cpu
