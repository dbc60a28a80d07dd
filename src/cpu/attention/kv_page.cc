#include "cpu/attention/kv_page.h"

#include <algorithm>

#include "core/data_type.h"
#include "core/paged_batch.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

WeightType weight_type_of(DataType type) {
  return type == DataType::kFloat16 ? WeightType::kFloat16 : WeightType::kFloat32;
}

int64_t elements_in(const PackedMatrix& layout) { return layout.depth * layout.widest_part(1); }

}  // namespace

KvPageLayout::KvPageLayout(const SimdKernels& simd, int64_t depth, int64_t value_depth, DataType type)
    : simd_(&simd),
      type_(type),
      keys_(matrix_layout(simd, depth, kPageTokens, weight_type_of(type))),
      values_(matrix_layout(simd, kPageTokens, value_depth, weight_type_of(type))),
      values_offset_(elements_in(keys_) * static_cast<int64_t>(element_size(type))),
      scales_offset_(values_offset_ + elements_in(values_) * static_cast<int64_t>(element_size(type))),
      scale_bytes_(type == DataType::kInt8 ? 2 * kPageTokens * int64_t{sizeof(float)} : 0) {}

int64_t KvPageLayout::spare_floats() const {
  return type_ == DataType::kInt8 ? std::max(elements_in(keys_), elements_in(values_))
                                  : std::max(keys_.depth, values_.cols);
}

const void* KvPageLayout::encoded(const float* x, int64_t count, float* scale, float* spare) const {
  if (type_ == DataType::kFloat32) return x;
  if (type_ == DataType::kFloat16) {
    narrow_to_fp16(*simd_, x, count, reinterpret_cast<uint16_t*>(spare));
    return spare;
  }
  Clamp range{0, 0};
  simd_->extend_range(x, count, range);
  *scale = std::max(-range.low, range.high) / INT8_MAX;
  simd_->quantize(x, count, {*scale, 0, true}, reinterpret_cast<uint8_t*>(spare));
  return spare;
}

void KvPageLayout::store(std::byte* page, int64_t token, const float* key, const float* value, float* spare) const {
  const int64_t width = keys_.kernel->tile.cols;
  float* const scales = scale_bytes_ > 0 ? reinterpret_cast<float*>(page + scales_offset_) + token : nullptr;
  dispatch_by_size(element_size(type_), [&]<class T> {
    const T* const key_elements = static_cast<const T*>(encoded(key, keys_.depth, scales, spare));
    T* const column = reinterpret_cast<T*>(page) + token / width * keys_.depth * width + token % width;
    for (int64_t i = 0; i < keys_.depth; ++i) column[i * width] = key_elements[i];

    const T* const value_elements =
        static_cast<const T*>(encoded(value, values_.cols, scales ? scales + kPageTokens : nullptr, spare));
    T* row = reinterpret_cast<T*>(page + values_offset_) + token * width;
    for (int64_t col = 0; col < values_.cols; col += width, row += kPageTokens * width)
      std::copy_n(value_elements + col, std::min(width, values_.cols - col), row);
  });
}

PackedMatrix KvPageLayout::readable(const PackedMatrix& layout, const std::byte* stored, float* spare) const {
  if (type_ != DataType::kInt8) return layout.at(stored);
  simd_->dequantize(reinterpret_cast<const uint8_t*>(stored), elements_in(layout), {1, 0, true}, spare);
  return layout.at(spare);
}

KvPageLayout::Operand KvPageLayout::keys(const std::byte* page, int64_t tokens, float* spare) const {
  return {readable(keys_, page, spare).columns({0, tokens}),
          scale_bytes_ > 0 ? reinterpret_cast<const float*>(page + scales_offset_) : nullptr};
}

KvPageLayout::Operand KvPageLayout::values(const std::byte* page, int64_t tokens, float* spare) const {
  return {readable(values_, page + values_offset_, spare).rows({0, tokens}),
          scale_bytes_ > 0 ? reinterpret_cast<const float*>(page + scales_offset_) + kPageTokens : nullptr};
}

}  // namespace ferrule::cpu
