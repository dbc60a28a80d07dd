// The ways of writing and walking tensors that reference kernels share.
#pragma once

#include "core/strided.h"
#include "ops/kernel_context.h"

namespace ferrule {

/// The number of items, each of about `cost` simple steps, that is worth handing to another thread.
inline int64_t items_per_task(int64_t cost) { return std::max<int64_t>(1, (1 << 15) / std::max<int64_t>(cost, 1)); }

/// The number of elements in one channel of one image, for a tensor of [N, C, spatial...].
inline int64_t plane_size(const Tensor& tensor) { return size_between(tensor.shape(), 2, tensor.shape().size()); }

/// Copies the elements into a tensor that has as many, converting them if its type is another.
void store(const Tensor& source, Tensor& target);
/// The same, except that values bound for an integer type are rounded and saturated. Overwrites `source`, of doubles.
void store_rounded(Tensor& source, Tensor& target);
/// Sets every element to the one at `element`. Null stands for zero, false or the empty string.
void fill(Tensor& tensor, const void* element = nullptr);
/// Lets `compute` write `target` as a tensor of `type`.
void compute_as(KernelContext& context, DataType type, Tensor& target, FunctionRef<void(Tensor&)> compute);
/// Sets element `i` of a tensor of any numeric type to `value_at(i)`.
void generate(KernelContext& context, Tensor& target, FunctionRef<double(int64_t)> value_at);

/// The range of an integer type, or of bool.
int64_t lowest_integer(DataType type);
uint64_t highest_integer(DataType type);
/// Maps an index in [-size, size) to [0, size). Throws if it is out of range.
inline int64_t normalize_index(int64_t index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return index;
  check(index >= -size && index < size, "index {} is out of range for an axis of size {}", index, size);
  return index + size;
}

/// Fills `target` with the elements that lie `strides` apart in `source`, from element `offset` on.
void copy_view(const Tensor& source, int64_t offset, const Strides& strides, Tensor& target);
/// Fills `target` with `source`, seen as having `shape`, with the axes in the order of `permutation`.
void copy_permuted(const Tensor& source, const Shape& shape, const Axes& permutation, Tensor& target);

inline constexpr int64_t kNoSource = -1;
/// Fills `target` from `source`, which has its rank, mapping the index on each axis separately. Where an index maps to
/// kNoSource, the element is the one at `filler`, as in `fill`.
void remap(KernelContext& context, const Tensor& source, Tensor& target, const void* filler,
           FunctionRef<int64_t(size_t axis, int64_t index)> source_index);

/// The elements of a row-major array that differ only in their index on one axis.
struct Lane {
  int64_t outer;  ///< The position among the axes before it.
  int64_t inner;  ///< The position among the axes after it.
  int64_t step;
  int64_t length;
  int worker;  ///< The index of the thread that visits it.

  /// The offset of element `i`.
  int64_t operator[](int64_t i) const { return within(length, i); }
  /// The same in an array that has another length on this axis.
  int64_t within(int64_t other_length, int64_t i) const { return (outer * other_length + i) * step + inner; }
};

/// Visits the lanes along `axis`, on several threads.
void for_each_lane(const KernelContext& context, const Shape& shape, size_t axis, FunctionRef<void(const Lane&)> visit);
/// Calls `visit(index, worker)` for each index below `count`, on several threads. Each call takes about `cost` steps.
void for_each_item(const KernelContext& context, int64_t count, int64_t cost, FunctionRef<void(int64_t, int)> visit);

/// The first index of a lane, from `first` on, whose element passes `test`, or else its length. This is for a test that
/// few pass: a dense lane is searched in vectors.
template <class T, class Test>
int64_t find_rare(const T* data, const Lane& lane, int64_t first, Test test) {
  constexpr int64_t kBlock = 32;
  const T* const x = data + lane[0];
  for (; lane.step == 1 && first + kBlock <= lane.length; first += kBlock) {
    int32_t passed = 0;
#pragma omp simd reduction(| : passed)
    for (int64_t i = 0; i < kBlock; ++i) passed |= test(x[first + i]) ? -1 : 0;
    if (passed != 0) break;
  }
  while (first < lane.length && !test(x[first * lane.step])) ++first;
  return first;
}

/// Scratch memory of which each thread has its own part.
template <class T>
class WorkerScratch {
 public:
  WorkerScratch(KernelContext& context, int64_t count)
      : count_(count), memory_(context.scratch<T>(checked_multiply(count + kGap, context.threads().width()))) {}

  std::span<T> operator[](int worker) const { return memory_.subspan(worker * (count_ + kGap), count_); }

 private:
  // Threads that wrote to one cache line, or to a pair that is fetched together, would hold each other up.
  static constexpr int64_t kGap = 128 / sizeof(T) + 1;

  int64_t count_;
  std::span<T> memory_;
};

}  // namespace ferrule
