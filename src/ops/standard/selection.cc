// Operators that pick elements by their values.
#include <algorithm>
#include <numeric>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using ComparableTypes = Types<double, int64_t, uint64_t, std::string_view>;

// The elements in one of the ComparableTypes. A complex number becomes two.
Tensor comparable(KernelContext& context, const Tensor& tensor) {
  if (tensor.type() == DataType::kString || tensor.type() == DataType::kUInt64) return tensor;
  const Tensor parts = as_real_parts(tensor);
  return context.scratch_converted(parts, is_float(parts.type()) ? DataType::kFloat64 : DataType::kInt64);
}

Tensor take(KernelContext& context, const Tensor& x, size_t axis, std::span<const int64_t> positions) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(positions);
  Tensor y = Tensor::empty(x.type(), shape);
  remap(context, x, y, nullptr, [&](size_t along, int64_t index) { return along == axis ? positions[index] : index; });
  TensorInternals::own_strings(y);
  return y;
}

void top_k_rule(ShapeContext& context) {
  context.set_type(1, DataType::kInt64);
  require_class(context, 0, kNumbers);
  Dims shape = context.shape(0);
  Dim& size = shape[normalize_axis(context.attributes().integer("axis", -1), shape.size())];
  const Dim k = single_element(context, 1, "k");
  check(!is_negative(k) && !(k.is_constant() && is_negative(size - k)), "cannot take {} of {} elements", k, size);
  size = k;
  context.set_shape(0, shape);
  context.set_shape(1, shape);
}

// The results are sorted even when the attribute 'sorted' does not demand it.
void top_k_kernel(KernelContext& context) {
  const Tensor keys = comparable(context, context.input(0));
  const int axis = normalize_axis(context.attributes().integer("axis", -1), keys.shape().size());
  const int64_t k = context.output().dim(axis);
  const bool largest = context.attributes().flag("largest", true);
  const size_t size = element_size(context.input(0).type());
  const auto* const x = raw_elements<std::byte>(context.input(0));
  auto* const values = mutable_raw_elements<std::byte>(context.output());
  int64_t* const indices = context.has_output(1) ? context.output(1).mutable_values<int64_t>().data() : nullptr;
  const WorkerScratch<int64_t> orders(context, keys.dim(axis));
  dispatch(Types<double, int64_t, uint64_t>{}, keys.type(), [&]<class T> {
    const T* const data = keys.values<T>().data();
    for_each_lane(context, keys.shape(), axis, [&](const Lane& lane) {
      const std::span<int64_t> order = orders[lane.worker];
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](int64_t a, int64_t b) {
        if (sorts_before(data[lane[a]], data[lane[b]])) return !largest;
        return sorts_before(data[lane[b]], data[lane[a]]) ? largest : a < b;
      });
      for (int64_t i = 0; i < k; ++i) {
        std::copy_n(x + lane[order[i]] * size, size, values + lane.within(k, i) * size);
        if (indices) indices[lane.within(k, i)] = order[i];
      }
    });
  });
}

void non_zero_rule(ShapeContext& context) {
  context.output() = {.type = DataType::kInt64, .shape = Dims(2)};
  context.set_shape(0, {std::ssize(context.shape(0)), Dim()});
}

void non_zero_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor keys = comparable(context, x);
  std::vector<int64_t> found;
  dispatch(ComparableTypes{}, keys.type(), [&]<class T> {
    const std::span<const T> parts = keys.values<T>();
    const int64_t parts_in_each = keys.rank() > x.rank() ? 2 : 1;
    for (int64_t i = 0; i < x.size(); ++i) {
      if (parts[i * parts_in_each] != T() || parts[(i + 1) * parts_in_each - 1] != T()) found.push_back(i);
    }
  });
  Tensor y = context.new_tensor(DataType::kInt64, {x.rank(), std::ssize(found)});
  int64_t* next = y.mutable_values<int64_t>().data();
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t offset : found) *next++ = offset / x.strides()[axis] % x.shape()[axis];
  }
  context.set_output(0, std::move(y));
}

// For operators that keep some positions of an axis, or of the flattened tensor if no axis is given.
void selection_rule(ShapeContext& context) {
  for (size_t i = 1; i < context.num_outputs(); ++i) context.output(i) = {.type = DataType::kInt64, .shape = Dims(1)};
  Dims shape = context.attributes().has("axis") ? context.shape(0) : Dims(1);
  shape[normalize_axis(context.attributes().integer("axis", 0), shape.size())] = Dim();
  context.set_shape(0, std::move(shape));
}

std::pair<Tensor, int> selection_source(const KernelContext& context) {
  const Tensor& x = context.input(0);
  if (!context.attributes().has("axis")) return {x.reshaped({x.size()}), 0};
  return {x, normalize_axis(context.attributes().integer("axis"), x.shape().size())};
}

void compress_kernel(KernelContext& context) {
  const auto [x, axis] = selection_source(context);
  const std::span<const bool> condition = context.input(1).values<bool>();
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < std::ssize(condition); ++i) {
    if (condition[i]) positions.push_back(normalize_index(i, x.dim(axis)));
  }
  context.set_output(0, take(context, x, axis, positions));
}

// Numbers the distinct slices along an axis in ascending order, and returns the number of each slice.
std::vector<int64_t> rank_slices(KernelContext& context, const Tensor& x, int axis) {
  const Tensor keys = comparable(context, x);
  const int64_t count = x.dim(axis);
  Tensor rows = context.scratch_tensor(keys.type(), {count, count == 0 ? 0 : keys.size() / count});
  copy_permuted(keys, {size_between(keys.shape(), 0, axis), count, keys.strides()[axis]}, {1, 0, 2}, rows);
  std::vector<int64_t> ranks(count);
  dispatch(ComparableTypes{}, keys.type(), [&]<class T> {
    const std::span<const T> data = rows.values<T>();
    const int64_t width = rows.dim(1);
    const auto before = [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(data.subspan(a * width, width), data.subspan(b * width, width),
                                                  sorts_before<T>);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, FunctionRef<bool(int64_t, int64_t)>(before));
    for (int64_t i = 1; i < count; ++i)
      ranks[order[i]] = ranks[order[i - 1]] + (before(order[i - 1], order[i]) ? 1 : 0);
  });
  return ranks;
}

void unique_kernel(KernelContext& context) {
  const auto [x, axis] = selection_source(context);
  std::vector<int64_t> groups = rank_slices(context, x, axis);
  const int64_t distinct = groups.empty() ? 0 : std::ranges::max(groups) + 1;
  if (!context.attributes().flag("sorted", true)) {
    std::vector<int64_t> by_appearance(distinct, -1);
    int64_t next = 0;
    for (int64_t& group : groups) {
      if (by_appearance[group] < 0) by_appearance[group] = next++;
      group = by_appearance[group];
    }
  }
  std::vector<int64_t> firsts(distinct);
  std::vector<int64_t> counts(distinct);
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    if (counts[groups[i]]++ == 0) firsts[groups[i]] = i;
  }
  context.set_output(0, take(context, x, axis, firsts));
  context.set_output(1, Tensor::of({distinct}, firsts));
  context.set_output(2, Tensor::of({std::ssize(groups)}, groups));
  context.set_output(3, Tensor::of({distinct}, counts));
}

}  // namespace

void add_selection_ops(Registry& registry) {
  registry.add({.name = "Compress",
                .inputs = 2,
                .attributes = "axis",
                .shape_rule = selection_rule,
                .kernel = compress_kernel,
                .traits = kDynamic});
  registry.add(
      {.name = "NonZero", .shape_rule = non_zero_rule, .kernel = non_zero_kernel, .traits = kDynamic | kDiscontinuous});
  registry.add({.name = "TopK",
                .inputs = 2,
                .outputs = {1, 2},
                .attributes = "axis largest sorted",
                .shape_rule = top_k_rule,
                .kernel = top_k_kernel,
                .shape_inputs = {1}});
  registry.add({.name = "Unique",
                .outputs = {1, 4},
                .attributes = "axis sorted",
                .shape_rule = selection_rule,
                .kernel = unique_kernel,
                .traits = kDynamic});
}

}  // namespace ferrule
