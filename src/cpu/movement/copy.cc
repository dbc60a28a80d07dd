#include "cpu/movement/copy.h"

#include <cstring>

#include "core/data_type.h"

namespace ferrule::cpu {
namespace {

constexpr size_t kTarget = 0;
constexpr size_t kSource = 1;
// Shorter rows, as of the colours of a pixel, are copied column by column.
constexpr int64_t kShortRow = 5;

// The columns follow the target's memory. If the source's memory runs along another axis, the rows follow that.
MatrixWalk plan_walk(Shape shape, const Strides& source, const Strides& target) {
  std::vector<Strides> operands{target, source};
  simplify_axes(shape, operands);
  const auto dense_axis = static_cast<size_t>(std::ranges::find(operands[kSource], 1) - operands[kSource].begin());
  if (dense_axis + 2 < shape.size()) {
    const auto move_to_rows = [&](Shape& values) {
      std::rotate(values.begin() + dense_axis, values.begin() + dense_axis + 1, values.end() - 1);
    };
    move_to_rows(shape);
    std::ranges::for_each(operands, move_to_rows);
  }
  return {std::move(shape), std::move(operands)};
}

template <class T>
void copy_row(const T* source, int64_t source_step, T* target, int64_t target_step, int64_t count) {
  if (source_step == 1 && target_step == 1) {
    std::memcpy(target, source, static_cast<size_t>(count) * sizeof(T));
  } else if (source_step == 0 && target_step == 1) {
    std::fill_n(target, count, T(*source));
  } else {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) target[i * target_step] = source[i * source_step];
  }
}

// For dense rows of a few chunks, where a call would take longer than the copy. The last chunk may overlap another.
constexpr size_t kChunkBytes = 32;
template <class T>
void copy_short_rows(const T* source, int64_t source_stride, T* target, int64_t target_stride, int64_t rows,
                     int64_t cols) {
  constexpr int64_t kChunk = kChunkBytes / sizeof(T);
  for (; rows > 0; --rows, source += source_stride, target += target_stride) {
    for (int64_t col = 0; col < cols - kChunk; col += kChunk) std::memcpy(target + col, source + col, kChunkBytes);
    std::memcpy(target + cols - kChunk, source + cols - kChunk, kChunkBytes);
  }
}

}  // namespace

Copy::Copy(const Shape& shape, size_t element_size, const Strides& source, const Strides& target)
    : element_size_(element_size), walk_(plan_walk(shape, source, target)) {}

void Copy::run(const Cores& cores, const void* source, void* target) const {
  const int64_t source_stride = walk_.row_stride(kSource);
  const int64_t source_step = walk_.col_step(kSource);
  const int64_t target_stride = walk_.row_stride(kTarget);
  const int64_t target_step = walk_.col_step(kTarget);
  if (element_size_ == sizeof(float) && source_stride == 1 && source_step != 1 && target_step == 1) {
    return walk_.for_each(cores.threads, [&](std::span<const int64_t> offsets, int64_t height, int64_t width) {
      cores.simd.transpose({static_cast<const float*>(source) + offsets[kSource], source_step}, width, height,
                           {static_cast<float*>(target) + offsets[kTarget], target_stride});
    });
  }
  dispatch_by_size(element_size_, [&]<class T> {
    walk_.for_each(cores.threads, [&](std::span<const int64_t> offsets, int64_t rows, int64_t cols) {
      const T* const from = static_cast<const T*>(source) + offsets[kSource];
      T* const to = static_cast<T*>(target) + offsets[kTarget];
      if (source_step == 1 && target_step == 1 && cols * sizeof(T) >= kChunkBytes &&
          cols * sizeof(T) <= 4 * kChunkBytes)
        return copy_short_rows(from, source_stride, to, target_stride, rows, cols);
      if (cols < kShortRow && rows > cols) {
        for (int64_t col = 0; col < cols; ++col)
          copy_row(from + col * source_step, source_stride, to + col * target_step, target_stride, rows);
        return;
      }
      for (int64_t row = 0; row < rows; ++row) {
        copy_row(from + row * source_stride, source_step, to + row * target_stride, target_step, cols);
      }
    });
  });
}

}  // namespace ferrule::cpu
