#include "cpu/conv/window_gradients.h"

#include <algorithm>

#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {
namespace {

// The depth of each GEMM. Its packed windows, of up to kMostColumns, then stay in the second-level cache.
constexpr int64_t kPixelsPerBlock = 144;
constexpr int64_t kMostColumns = 384;
constexpr int64_t kEnoughTasks = 16;

}  // namespace

WeightGradient::WeightGradient(const SimdKernels& simd, const ImageWindow& window, int64_t groups, int64_t inputs,
                               int64_t outputs)
    : window_(window),
      groups_(groups),
      inputs_(inputs),
      outputs_(outputs),
      cols_(window.taps() * inputs),
      bands_(ceil_div(cols_, kMostColumns)),
      windows_(matrix_layout(simd, kPixelsPerBlock, cols_)),
      band_width_(windows_.widest_part(bands_)),
      parts_(std::min(ceil_div(kEnoughTasks, groups * bands_), ceil_div(window.output_pixels(), 2 * kPixelsPerBlock))) {
}

size_t WeightGradient::scratch_bytes() const {
  Carver carver(nullptr);
  carver.take<const float*>(window_.taps_above());
  carver.take<float>(kPixelsPerBlock * band_width_);
  carver.take<float>(kPixelsPerBlock * outputs_);
  return carver.bytes();
}

void WeightGradient::pack_windows(const SimdKernels& simd, const float* image, Range pixels, Range cols,
                                  const float** rows, const PackedMatrix& packed) const {
  const WindowAxis& across = window_.across();
  const int64_t pixel_stride = window_.strides[2];
  // Without gaps or padding between them, the taps of a row are one run of memory.
  const bool joins_taps = across.dilation == 1 && pixel_stride == inputs_ && across.pad_begin + across.pad_end == 0;
  const int64_t run_length = joins_taps ? across.taps * inputs_ : inputs_;
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t first = pixel % across.output;
    const int64_t count = std::min(across.output - first, pixels.end - pixel);
    window_.find_input_rows(image, pixel / across.output, rows);
    for (int64_t col = cols.begin; col < cols.end;) {
      const auto [place, room] = panel_columns_from(packed, col - cols.begin);
      const int64_t width = place.stride;
      const int64_t length = std::min({run_length - col % run_length, room, cols.end - col});
      const int64_t tap = col / inputs_ % across.taps;
      const float* const row = rows[col / inputs_ / across.taps];
      float* const target = place.data + (pixel - pixels.begin) * width;
      const auto is_inside = [&](int64_t i) { return row && across.contains(across.position(first + i, tap)); };
      Range inside{0, count};
      while (inside.size() > 0 && !is_inside(inside.begin)) std::fill_n(target + inside.begin++ * width, length, 0.0F);
      while (inside.size() > 0 && !is_inside(inside.end - 1)) std::fill_n(target + --inside.end * width, length, 0.0F);
      if (inside.size() > 0) {
        const float* const source = row + across.position(first + inside.begin, tap) * pixel_stride + col % inputs_;
        copy_rows(simd, {source, across.stride * pixel_stride}, inside.size(), length,
                  {target + inside.begin * width, width});
      }
      col += length;
    }
    pixel += count;
  }
}

void WeightGradient::run(const Cores& cores, const float* image, Rows gradient, float* result) const {
  const SimdKernels& simd = cores.simd;
  cores.threads.for_each(parts_ * groups_ * bands_, [&](int64_t task, int worker) {
    Carver carver(cores.scratch<std::byte>(worker));
    auto** const rows = carver.take<const float*>(window_.taps_above());
    auto* const windows = carver.take<float>(kPixelsPerBlock * band_width_);
    auto* const transposed = carver.take<float>(kPixelsPerBlock * outputs_);
    const Range cols = windows_.part(bands_, task % bands_);
    const int64_t group = task / bands_ % groups_;
    const Range part = part_of(window_.output_pixels(), parts_, task / bands_ / groups_);
    const MutableRows sums{result + task / bands_ * outputs_ * cols_ + cols.begin, cols_};
    // The lanes past the last column are multiplied too, and stale subnormal numbers would slow that down.
    std::fill_n(windows, kPixelsPerBlock * band_width_, 0.0F);
    for (int64_t pixel = part.begin; pixel < part.end; pixel += kPixelsPerBlock) {
      const int64_t depth = std::min(kPixelsPerBlock, part.end - pixel);
      const PackedMatrix packed = PackedMatrix::layout(*windows_.kernel, depth, cols.size()).at(windows);
      pack_windows(simd, image + group * inputs_, {pixel, pixel + depth}, cols, rows, packed);
      simd.transpose({gradient.data + pixel * gradient.stride + group * outputs_, gradient.stride}, depth, outputs_,
                     {transposed, kPixelsPerBlock});
      multiply({.rows = outputs_,
                .a = {transposed, kPixelsPerBlock},
                .b = packed,
                .c = sums,
                .addends = {{pixel > part.begin ? sums.data : nullptr, sums.stride}}});
    }
  });
}

int64_t DepthwiseWeightGradient::parts() const { return std::min(kEnoughTasks, window_.output_rows()); }

void DepthwiseWeightGradient::run(const Cores& cores, const float* image, Rows gradient, float* result) const {
  const WindowAxis& across = window_.across();
  cores.threads.for_each(parts(), [&](int64_t part, int worker) {
    auto** const rows = cores.scratch<const float*>(worker);
    float* const sums = result + part * window_.taps() * channels_;
    std::fill_n(sums, window_.taps() * channels_, 0.0F);
    const Range own = part_of(window_.output_rows(), parts(), part);
    for (int64_t row = own.begin; row < own.end; ++row) {
      window_.find_input_rows(image, row, rows);
      for (int64_t tap = 0; tap < window_.taps(); ++tap) {
        const auto position = [&](int64_t x) { return across.position(x, tap % across.taps); };
        Range inside{0, rows[tap / across.taps] ? across.output : 0};
        while (inside.size() > 0 && !across.contains(position(inside.begin))) ++inside.begin;
        while (inside.size() > 0 && !across.contains(position(inside.end - 1))) --inside.end;
        if (inside.size() == 0) continue;
        cores.simd.add_products(
            {rows[tap / across.taps] + position(inside.begin) * window_.strides[2], across.stride * window_.strides[2]},
            {gradient.data + (row * across.output + inside.begin) * gradient.stride, gradient.stride}, inside.size(),
            channels_, sums + tap * channels_);
      }
    }
  });
}

void MaxPoolGradient::run(const Cores& cores, const float* image, Rows gradient, float* result) const {
  const WindowAxis& across = window_.across();
  const int64_t image_size = window_.axes[0].input * window_.axes[1].input * across.input * channels_;
  const int64_t image_rows = window_.output_rows() / window_.batch;
  // Windows may overlap, so one thread has a whole image.
  cores.threads.for_ranges(window_.batch, grain_for(image_size), [&](int64_t begin, int64_t end, int worker) {
    const std::span rows(cores.scratch<const float*>(worker), static_cast<size_t>(window_.taps_above()));
    const float** const pixels = rows.data() + rows.size();
    float** const sums = cores.scratch<float*>(worker) + rows.size() + window_.taps();
    for (int64_t row = begin * image_rows; row < end * image_rows; ++row) {
      if (row % image_rows == 0) std::fill_n(result + row / image_rows * image_size, image_size, 0.0F);
      window_.find_input_rows(image, row, rows.data());
      for (int64_t x = 0; x < across.output; ++x) {
        int64_t count = 0;
        for (const float* const input_row : rows) {
          for (int64_t tap = 0; input_row && tap < across.taps; ++tap) {
            if (!across.contains(across.position(x, tap))) continue;
            pixels[count] = input_row + across.position(x, tap) * window_.strides[2];
            sums[count] = result + (pixels[count] - image);
            ++count;
          }
        }
        const float* const addends = gradient.data + (row * across.output + x) * gradient.stride;
        if (count > 0) cores.simd.add_at_maxima(pixels, sums, count, channels_, addends);
      }
    }
  });
}

}  // namespace ferrule::cpu
