#include "cpu/conv/lower_filters.h"

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

ConvFilters::ConvFilters(const Shape& shape, int64_t groups, std::optional<int> tile_size)
    : method_(tile_size ? Method::kWinograd : Method::kProduct),
      groups_(groups),
      inputs_(shape[1]),
      outputs_(shape[0] / groups),
      taps_(size_between(shape, 2, shape.size())),
      tile_size_(tile_size.value_or(0)) {
  if (groups > 1 && inputs_ == 1 && outputs_ == 1) method_ = Method::kDepthwise;
}

std::string ConvFilters::form() const { return format_text("filters {} {}", groups_, tile_size_); }

int64_t ConvFilters::packed_floats(const SimdKernels& simd) const {
  switch (method_) {
    case Method::kDepthwise: return taps_ * groups_;
    case Method::kWinograd: return WinogradConvolution::weights_size(simd, winograd());
    default: return groups_ * packed_size(simd, taps_ * inputs_, outputs_);
  }
}

int64_t ConvFilters::spare_floats(const SimdKernels& simd) const {
  return method_ == Method::kDepthwise ? taps_ * groups_ : 3 * taps_ * inputs_ * simd.panel_width;
}

void ConvFilters::pack(const SimdKernels& simd, FunctionRef<const float*(int64_t, int64_t, float*)> filters,
                       float* packed, float* spare) const {
  if (method_ == Method::kDepthwise) {
    return simd.transpose({filters(0, taps_ * groups_, spare), taps_}, groups_, taps_, {packed, groups_});
  }
  const int64_t depth = taps_ * inputs_;
  const int64_t panel_size = depth * simd.panel_width;
  float* next = packed;
  for (int64_t group = 0; group < groups_; ++group) {
    for (int64_t first = 0; first < outputs_; first += simd.panel_width, next += panel_size) {
      const int64_t count = std::min(simd.panel_width, outputs_ - first);
      float* const panel = method_ == Method::kWinograd ? spare + 2 * panel_size : next;
      pack_filters(simd, filters((group * outputs_ + first) * depth, count * depth, spare), count, inputs_, taps_,
                   panel, spare + panel_size);
      if (method_ == Method::kWinograd) WinogradConvolution::transform_panel(simd, winograd(), first, panel, packed);
    }
  }
}

}  // namespace ferrule::cpu
