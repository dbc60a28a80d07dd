// Operators that read or write at given indices. Each turns its indices into checked offsets, and then moves one
// block of elements for each offset.
#include <algorithm>
#include <complex>

#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using Offsets = std::span<const int64_t>;

std::span<const int64_t> read_indices(KernelContext& context, size_t input) {
  return context.scratch_converted(context.input(input), DataType::kInt64).values<int64_t>();
}

void gather_blocks(KernelContext& context, Offsets offsets) {
  Tensor& y = context.output();
  const int64_t block = y.size() / std::ssize(offsets);
  dispatch_by_size(element_size(y.type()), [&]<class T> {
    const T* const from = raw_elements<T>(context.input(0));
    T* const to = mutable_raw_elements<T>(y);
    context.threads().for_ranges(std::ssize(offsets), items_per_task(block),
                                 [&](int64_t begin, int64_t end, int /*worker*/) {
                                   if (block == 1) {
                                     for (int64_t i = begin; i < end; ++i) to[i] = from[offsets[i]];
                                   } else {
                                     for (int64_t i = begin; i < end; ++i)
                                       std::copy_n(from + offsets[i], block, to + i * block);
                                   }
                                 });
  });
}

template <class T, class Combine>
void combine_blocks(const Tensor& updates, Offsets offsets, Tensor& y, Combine combine) {
  if (offsets.empty()) return;
  const int64_t block = updates.size() / std::ssize(offsets);
  const T* update = raw_elements<T>(updates);
  T* const data = mutable_raw_elements<T>(y);
  for (const int64_t offset : offsets) {
    for (int64_t i = offset; i < offset + block; ++i) data[i] = combine(data[i], *update++);
  }
}

using Reduction = ScatterAttributes::Reduction;

Reduction reduction_of(const Attributes& attributes) { return attributes.as<ScatterAttributes>().reduction; }

// Divides each sum by the number of its terms. Integers are rounded down.
template <class T>
void average_blocks(KernelContext& context, Offsets offsets, int64_t block, std::span<T> sums) {
  const std::span<int64_t> counts = context.scratch<int64_t>(std::ssize(sums) / block);
  std::ranges::fill(counts, 1);
  for (const int64_t offset : offsets) ++counts[offset / block];
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto count = static_cast<T>(counts[i / block]);
    const T quotient = sums[i] / count;
    sums[i] = std::is_integral_v<T> && quotient * count > sums[i] ? quotient - 1 : quotient;
  }
}

template <class T>
void reduce_blocks(KernelContext& context, const Tensor& updates, Offsets offsets, Tensor& y, Reduction reduction) {
  if (reduction == Reduction::kAdd) return combine_blocks<T>(updates, offsets, y, kPlus);
  if (reduction == Reduction::kMul) return combine_blocks<T>(updates, offsets, y, kTimes);
  if constexpr (std::is_arithmetic_v<T>) {
    if (reduction == Reduction::kMax) return combine_blocks<T>(updates, offsets, y, kLarger);
    if (reduction == Reduction::kMin) return combine_blocks<T>(updates, offsets, y, kSmaller);
    combine_blocks<T>(updates, offsets, y, kPlus);
    if (!offsets.empty()) average_blocks(context, offsets, updates.size() / std::ssize(offsets), y.mutable_values<T>());
  }
}

void scatter_blocks(KernelContext& context, const Tensor& updates, Offsets offsets, Reduction reduction) {
  DataType type = updates.type();
  if (reduction != Reduction::kNone) {
    if (is_narrow_float(type)) type = DataType::kFloat32;
    if (is_float(type) && reduction == Reduction::kMean) type = DataType::kFloat64;
    if (is_in(type, kIntegers | kBools) && type != DataType::kUInt64) type = DataType::kInt64;
  }
  compute_as(context, type, context.output(), [&](Tensor& y) {
    store(context.input(0), y);
    if (reduction == Reduction::kNone) {
      dispatch_by_size(element_size(type), [&]<class T> {
        const int64_t block = offsets.empty() ? 0 : updates.size() / std::ssize(offsets);
        const T* update = raw_elements<T>(updates);
        T* const data = mutable_raw_elements<T>(y);
        for (const int64_t offset : offsets) {
          block == 1 ? void(data[offset] = *update) : void(std::copy_n(update, block, data + offset));
          update += block;
        }
      });
    } else {
      const Tensor wide = context.scratch_converted(updates, type);
      dispatch(Types<float, double, int64_t, uint64_t, std::complex<float>, std::complex<double>>{}, type,
               [&]<class T> { reduce_blocks<T>(context, wide, offsets, y, reduction); });
    }
  });
}

void check_scatter(ShapeContext& context) {
  context.require_same_type(0, 2);
  const Reduction reduction = reduction_of(context.attributes());
  const bool needs_order = reduction == Reduction::kMax || reduction == Reduction::kMin;
  if (reduction != Reduction::kNone) require_class(context, 0, kNumbers | kBools | (needs_order ? 0 : kComplexNumbers));
  if (reduction == Reduction::kMean) require_class(context, 0, kNumbers);
  context.output().shape = context.input(0).shape;
}

int axis_of(const Attributes& attributes, size_t rank) {
  return normalize_axis(attributes.as<GatherAttributes>().axis, rank);
}

void gather_rule(ShapeContext& context) {
  require_class(context, 1, kIntegers);
  const Dims& data = context.shape(0);
  const Dims& indices = context.shape(1);
  const int axis = axis_of(context.attributes(), data.size());
  Dims shape(data.begin(), data.begin() + axis);
  shape.append(indices.begin(), indices.end());
  shape.append(data.begin() + axis + 1, data.end());
  context.set_shape(0, std::move(shape));
}

void gather_kernel(KernelContext& context) {
  const Shape& shape = context.input(0).shape();
  const int axis = axis_of(context.attributes(), shape.size());
  const std::span<const int64_t> indices = read_indices(context, 1);
  const int64_t outer = size_between(shape, 0, axis);
  const int64_t inner = size_between(shape, axis + 1, shape.size());
  const std::span<int64_t> offsets = context.scratch<int64_t>(outer * std::ssize(indices));
  int64_t* next = offsets.data();
  for (int64_t i = 0; i < outer; ++i) {
    for (const int64_t index : indices) *next++ = (i * shape[axis] + normalize_index(index, shape[axis])) * inner;
  }
  gather_blocks(context, offsets);
}

void check_element_indices(const ShapeContext& context) {
  require_class(context, 1, kIntegers);
  const Dims& data = context.shape(0);
  const Dims& indices = context.shape(1, data.size());
  const size_t axis = axis_of(context.attributes(), data.size());
  for (size_t i = 0; i < data.size(); ++i) {
    check(i == axis || !is_negative(data[i] - indices[i]) || !data[i].is_constant(),
          "the indices, of shape {}, reach past axis {} of the data, of shape {}", indices, i, data);
  }
}

Offsets element_offsets(KernelContext& context) {
  const Tensor& data = context.input(0);
  const int axis = axis_of(context.attributes(), data.shape().size());
  const int64_t size = data.shape()[axis];
  const std::span<const int64_t> indices = read_indices(context, 1);
  const std::span<int64_t> offsets = context.scratch<int64_t>(std::ssize(indices));
  std::array strides{data.strides()};
  const int64_t stride = std::exchange(strides[0][axis], 0);
  size_t next = 0;
  for_each_row(context.input(1).shape(), strides, [&](const StridedRow& row) {
    for (int64_t i = 0; i < row.length; ++i, ++next) {
      offsets[next] = row.offsets[0] + i * row.steps[0] + normalize_index(indices[next], size) * stride;
    }
  });
  return offsets;
}

void gather_elements_rule(ShapeContext& context) {
  context.output().shape = context.input(1).shape;
  check_element_indices(context);
}

void gather_elements_kernel(KernelContext& context) {
  const Tensor& data = context.input(0);
  Tensor& y = context.output();
  const int axis = axis_of(context.attributes(), data.shape().size());
  const int64_t* const indices = read_indices(context, 1).data();
  std::array strides{data.strides(), y.strides()};
  const int64_t stride = std::exchange(strides[0][axis], 0);
  dispatch_by_size(element_size(y.type()), [&]<class T> {
    T* const results = mutable_raw_elements<T>(y);
    for_each_row(context.threads(), y.shape(), strides, [&](const StridedRow& row) {
      const auto element_at = [from = raw_elements<T>(data) + row.offsets[0], step = row.steps[0],
                               size = data.dim(axis), stride, own = indices + row.offsets[1]](int64_t i) {
        return from[i * step + normalize_index(own[i], size) * stride];
      };
      T* const to = results + row.offsets[1];
      for (int64_t i = 0, length = row.length; i < length; ++i) to[i] = element_at(i);
    });
  });
}

void scatter_elements_rule(ShapeContext& context) {
  check_scatter(context);
  check_element_indices(context);
  require_shape(context, 2, context.shape(1), "the updates");
}

void scatter_elements_kernel(KernelContext& context) {
  scatter_blocks(context, context.input(2), element_offsets(context), reduction_of(context.attributes()));
}

// The shape of what tuples of indices select.
Dims selection_shape(const ShapeContext& context) {
  require_class(context, 1, kIntegers);
  const Dims& data = context.shape(0);
  const Dims& indices = shape_of_least_rank(context, 1, 1);
  const int64_t batch_axes = context.attributes().as<GatherNdAttributes>().batch_axes;
  check(batch_axes >= 0 && batch_axes < std::ssize(indices) && batch_axes <= std::ssize(data),
        "{} batch axes do not fit data of shape {} and indices of shape {}", batch_axes, data, indices);
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    check(!differs(data[axis], indices[axis]), "the data, {}, and the indices, {}, differ on batch axis {}", data,
          indices, axis);
  }
  if (!indices.back().is_constant()) ShapeContext::give_up();
  const int64_t depth = indices.back().value();
  check(depth <= std::ssize(data) - batch_axes, "tuples of {} indices are too long for data of shape {}", depth, data);
  Dims shape(indices.begin(), indices.end() - 1);
  shape.append(data.begin() + batch_axes + depth, data.end());
  return shape;
}

Offsets tuple_offsets(KernelContext& context) {
  const Tensor& data = context.input(0);
  const Shape& shape = context.input(1).shape();
  const int64_t batch_axes = context.attributes().as<GatherNdAttributes>().batch_axes;
  const int64_t tuples_in_batch = size_between(shape, batch_axes, shape.size() - 1);
  const int64_t batch_size = size_between(data.shape(), batch_axes, data.shape().size());
  const std::span<int64_t> offsets = context.scratch<int64_t>(size_between(shape, 0, shape.size() - 1));
  const int64_t* index = read_indices(context, 1).data();
  for (int64_t tuple = 0; tuple < std::ssize(offsets); ++tuple) {
    offsets[tuple] = tuple / tuples_in_batch * batch_size;
    for (int64_t axis = batch_axes; axis < batch_axes + shape.back(); ++axis) {
      offsets[tuple] += normalize_index(*index++, data.shape()[axis]) * data.strides()[axis];
    }
  }
  return offsets;
}

void gather_nd_rule(ShapeContext& context) { context.set_shape(0, selection_shape(context)); }

void gather_nd_kernel(KernelContext& context) { gather_blocks(context, tuple_offsets(context)); }

void scatter_nd_rule(ShapeContext& context) {
  check_scatter(context);
  require_shape(context, 2, selection_shape(context), "the updates");
}

void scatter_nd_kernel(KernelContext& context) {
  scatter_blocks(context, context.input(2), tuple_offsets(context), reduction_of(context.attributes()));
}

int sequence_axis_of(const Attributes& attributes, size_t rank) {
  const int axis = normalize_axis(attributes.as<TensorScatterAttributes>().axis, rank);
  check(axis > 0, "the sequence axis cannot be the batch axis");
  return axis;
}

void tensor_scatter_rule(ShapeContext& context) {
  context.require_same_type(0, 1);
  require_class(context, 2, kIntegers);
  Dims shape = context.shape(0);
  context.set_shape(0, shape);
  const int axis = sequence_axis_of(context.attributes(), shape.size());
  const Dim length = context.input(1).dim(axis);
  check(!length.is_constant() || !is_negative(shape[axis] - length),
        "an update of length {} does not fit a cache of {}", length, shape[axis]);
  shape[axis] = length;
  require_shape(context, 1, shape, "the update");
  require_shape(context, 2, {shape[0]}, "the write indices");
}

void tensor_scatter_kernel(KernelContext& context) {
  const Tensor& cache = context.input(0);
  const int axis = sequence_axis_of(context.attributes(), cache.shape().size());
  const bool circular =
      context.attributes().as<TensorScatterAttributes>().mode == TensorScatterAttributes::Mode::kCircular;
  const int64_t capacity = cache.dim(axis);
  const int64_t length = context.input(1).dim(axis);
  const int64_t rows = size_between(cache.shape(), 0, axis);
  const std::span<const int64_t> starts = context.has_input(2) ? read_indices(context, 2) : Offsets();
  const std::span<int64_t> offsets = context.scratch<int64_t>(rows * length);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = starts.empty() ? 0 : starts[row / (rows / cache.dim(0))];
    check(start >= 0 && (circular || start <= capacity - length), "cannot write {} positions at {} in a cache of {}",
          length, start, capacity);
    for (int64_t i = 0; i < length; ++i) {
      offsets[row * length + i] = (row * capacity + (start % capacity + i) % capacity) * cache.strides()[axis];
    }
  }
  scatter_blocks(context, context.input(1), offsets, Reduction::kNone);
}

void reverse_sequence_rule(ShapeContext& context) {
  const int64_t batch_axis = context.attributes().integer("batch_axis", 1);
  const int64_t time_axis = context.attributes().integer("time_axis", 0);
  check((batch_axis == 0 || batch_axis == 1) && time_axis == 1 - batch_axis, "the batch and time axes must be 0 and 1");
  require_class(context, 1, kIntegers);
  const Dims& shape = shape_of_least_rank(context, 0, 2);
  require_shape(context, 1, {shape[batch_axis]}, "the lengths");
  context.set_shape(0, shape);
}

void reverse_sequence_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const int64_t time_axis = context.attributes().integer("time_axis", 0);
  const std::span<const int64_t> lengths = read_indices(context, 1);
  const std::span<int64_t> offsets = context.scratch<int64_t>(x.dim(0) * x.dim(1));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    std::array position{i / x.dim(1), i % x.dim(1)};
    const int64_t length = lengths[position[1 - time_axis]];
    check(length >= 0 && length <= x.dim(time_axis), "a length of {} does not fit {} steps", length, x.dim(time_axis));
    if (position[time_axis] < length) position[time_axis] = length - 1 - position[time_axis];
    offsets[i] = offset_of(position, x.strides());
  }
  gather_blocks(context, offsets);
}

}  // namespace

void add_indexing_ops(Registry& registry) {
  registry.add({.name = "Gather",
                .inputs = 2,
                .attributes = typed<GatherAttributes>,
                .shape_rule = gather_rule,
                .kernel = gather_kernel,
                .moved_inputs = {0}});
  registry.add({.name = "GatherElements",
                .inputs = 2,
                .attributes = typed<GatherAttributes>,
                .shape_rule = gather_elements_rule,
                .kernel = gather_elements_kernel});
  registry.add({.name = "GatherND",
                .inputs = 2,
                .attributes = typed<GatherNdAttributes>,
                .shape_rule = gather_nd_rule,
                .kernel = gather_nd_kernel});
  registry.add({.name = "ReverseSequence",
                .inputs = 2,
                .attributes = "batch_axis time_axis",
                .shape_rule = reverse_sequence_rule,
                .kernel = reverse_sequence_kernel});
  registry.add({.name = "ScatterElements",
                .inputs = 3,
                .attributes = typed<ScatterElementsAttributes>,
                .shape_rule = scatter_elements_rule,
                .kernel = scatter_elements_kernel});
  registry.add({.name = "ScatterND",
                .inputs = 3,
                .attributes = typed<ScatterAttributes>,
                .shape_rule = scatter_nd_rule,
                .kernel = scatter_nd_kernel});
  registry.add({.name = "TensorScatter",
                .inputs = {2, 3},
                .attributes = typed<TensorScatterAttributes>,
                .shape_rule = tensor_scatter_rule,
                .kernel = tensor_scatter_kernel});
}

}  // namespace ferrule
