#include "ops/kernel_tools.h"

#include <cstring>

#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/scalar_math.h"

namespace ferrule {
namespace {

template <class T>
T element_or_zero(const void* element) {
  return element ? *static_cast<const T*>(element) : T{};
}

}  // namespace

void store(const Tensor& source, Tensor& target) {
  convert(source.data(), source.type(), target.mutable_data(), target.type(), target.size());
}

void store_rounded(Tensor& source, Tensor& target) {
  if (is_integer(target.type())) {
    const auto low = static_cast<double>(lowest_integer(target.type()));
    const auto high = static_cast<double>(highest_integer(target.type()));
    for (double& value : source.mutable_values<double>()) value = clamp_keeping_nan(std::nearbyint(value), low, high);
  }
  store(source, target);
}

void fill(Tensor& tensor, const void* element) {
  if (element == nullptr && tensor.size() > 0)
    return static_cast<void>(std::memset(tensor.mutable_data(), 0, tensor.byte_size()));
  dispatch_by_size(element_size(tensor.type()), [&]<class T> {
    std::fill_n(mutable_raw_elements<T>(tensor), tensor.size(), element_or_zero<T>(element));
  });
}

void compute_as(KernelContext& context, DataType type, Tensor& target, FunctionRef<void(Tensor&)> compute) {
  if (target.type() == type) return compute(target);
  Tensor result = context.scratch_tensor(type, target.shape());
  compute(result);
  store(result, target);
}

void generate(KernelContext& context, Tensor& target, FunctionRef<double(int64_t)> value_at) {
  compute_as(context, DataType::kFloat64, target, [&](Tensor& result) {
    int64_t index = 0;
    for (double& value : result.mutable_values<double>()) value = value_at(index++);
  });
}

int64_t lowest_integer(DataType type) { return is_signed_integer(type) ? INT64_MIN >> (64 - bit_width(type)) : 0; }

uint64_t highest_integer(DataType type) {
  if (type == DataType::kBool) return 1;
  return UINT64_MAX >> (64 - bit_width(type) + (is_signed_integer(type) ? 1 : 0));
}

void copy_view(const Tensor& source, int64_t offset, const Strides& strides, Tensor& target) {
  if (target.size() == 0) return;
  const size_t size = element_size(source.type());
  copy_strided(target.shape(), size, raw_elements<std::byte>(source) + offset * size, strides, target.mutable_data(),
               target.strides());
}

void copy_permuted(const Tensor& source, const Shape& shape, const Axes& permutation, Tensor& target) {
  Tensor view = target.reshaped(permuted(shape, permutation));
  copy_view(source, 0, permuted(row_major_strides(shape), permutation), view);
}

void remap(KernelContext& context, const Tensor& source, Tensor& target, const void* filler,
           FunctionRef<int64_t(size_t axis, int64_t index)> source_index) {
  Shape shape = target.shape();
  if (shape.empty()) return store(source, target);
  if (source.size() == 0 || target.size() == 0) return fill(target, filler);
  SmallVector<const int64_t*> offsets;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::span<int64_t> table = context.scratch<int64_t>(shape[axis]);
    for (int64_t i = 0; i < shape[axis]; ++i) {
      const int64_t index = source_index(axis, i);
      table[i] = index == kNoSource ? kNoSource : index * source.strides()[axis];
    }
    offsets.push_back(table.data());
  }
  // Rows as short as the colours of a pixel are joined with the axis before.
  constexpr int64_t kShortRow = 8;
  if (const int64_t width = shape.back(); width < kShortRow && shape.size() > 2) {
    const int64_t* const inner = offsets.back();
    offsets.pop_back();
    shape.pop_back();
    const std::span<int64_t> joint = context.scratch<int64_t>(shape.back() *= width);
    for (int64_t i = 0; i < shape.back(); ++i) {
      const int64_t outer = offsets.back()[i / width];
      joint[i] = outer == kNoSource || inner[i % width] == kNoSource ? kNoSource : outer + inner[i % width];
    }
    offsets.back() = joint.data();
  }
  const int64_t length = shape.back();
  const int64_t* const columns = offsets.back();
  const auto row_offset = [&](int64_t row) {
    int64_t offset = 0;
    for (size_t axis = shape.size() - 1; axis-- > 0; row /= shape[axis]) {
      const int64_t part = offsets[axis][row % shape[axis]];
      if (part == kNoSource) return kNoSource;
      offset += part;
    }
    return offset;
  };
  dispatch_by_size(element_size(source.type()), [&]<class T> {
    const T outside = element_or_zero<T>(filler);
    const T* const from = raw_elements<T>(source);
    T* const to = mutable_raw_elements<T>(target);
    for_each_item(context, target.size() / length, length, [&](int64_t row, int /*worker*/) {
      const int64_t offset = row_offset(row);
      std::transform(columns, columns + length, to + row * length, [from, offset, outside](int64_t column) {
        return offset == kNoSource || column == kNoSource ? outside : from[offset + column];
      });
    });
  });
}

void for_each_lane(const KernelContext& context, const Shape& shape, size_t axis,
                   FunctionRef<void(const Lane&)> visit) {
  const int64_t step = size_between(shape, axis + 1, shape.size());
  for_each_item(context, size_between(shape, 0, axis) * step, shape[axis], [&](int64_t index, int worker) {
    visit({.outer = index / step, .inner = index % step, .step = step, .length = shape[axis], .worker = worker});
  });
}

void for_each_item(const KernelContext& context, int64_t count, int64_t cost, FunctionRef<void(int64_t, int)> visit) {
  context.threads().for_ranges(count, items_per_task(cost), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t index = begin; index < end; ++index) visit(index, worker);
  });
}

}  // namespace ferrule
