#pragma once

#include <cstddef>

#include "core/threads.h"
#include "cpu/common/simd_kernels.h"

namespace ferrule::cpu {

/// What a kernel runs on: the SIMD code, the threads, and as much scratch memory for each as the kernel asked for.
struct Cores {
  const SimdKernels& simd;
  const Threads& threads;
  std::byte* scratch_memory = nullptr;
  size_t scratch_stride = 0;

  template <class T = float>
  T* scratch(int worker) const {
    return reinterpret_cast<T*>(scratch_memory + static_cast<size_t>(worker) * scratch_stride);
  }
};

/// Cuts aligned arrays from scratch memory. With null memory it only counts the bytes.
class Carver {
 public:
  explicit Carver(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* const array = memory_ ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += (static_cast<size_t>(count) * sizeof(T) + 63) / 64 * 64;
    return array;
  }
  size_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  size_t bytes_ = 0;
};

/// Part `index` of [0, count), cut into `parts` that are nearly equal and start at multiples of `unit`.
inline Range part_of(int64_t count, int64_t parts, int64_t index, int64_t unit = 1) {
  const int64_t units = (count + unit - 1) / unit;
  const int64_t end = units * (index + 1) / parts * unit;
  return {units * index / parts * unit, end < count ? end : count};
}

/// Handing work to another thread costs about as much as one pass over this many elements.
inline constexpr int64_t kElementsPerTask = 8192;

/// How many items of `elements` each are worth a task.
inline int64_t grain_for(int64_t elements) { return kElementsPerTask / (elements + 1) + 1; }

}  // namespace ferrule::cpu
