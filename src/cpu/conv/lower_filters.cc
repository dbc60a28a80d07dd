#include "cpu/conv/lower_filters.h"

namespace ferrule::cpu {

ConvFilters::ConvFilters(const SimdKernels& simd, const Shape& shape, int64_t groups,
                         const std::optional<WinogradFilters>& winograd)
    : method_(winograd ? Method::kWinograd : Method::kGemm),
      groups_(groups),
      inputs_(shape[1]),
      outputs_(shape[0] / groups),
      taps_(size_between(shape, 2, shape.size())),
      winograd_(winograd.value_or(WinogradFilters())),
      layout_(winograd ? winograd->weights_layout(simd) : matrix_layout(simd, taps_ * inputs_, outputs_)) {
  if (groups > 1 && inputs_ == 1 && outputs_ == 1) method_ = Method::kDepthwise;
}

std::string ConvFilters::form() const {
  const auto text_of = [](const WinogradAxis& axis) {
    return format_text("{},{},{}", axis.form.outputs, axis.form.taps, axis.phases);
  };
  return format_text("filters {} {}", groups_, join(winograd_.axes, " ", text_of));
}

int64_t ConvFilters::packed_floats() const {
  return groups_ * (method_ == Method::kDepthwise ? taps_ : float_count(layout_));
}

int64_t ConvFilters::spare_floats() const {
  return taps_ * (method_ == Method::kDepthwise ? groups_ : 3 * inputs_ * layout_.widest_part(layout_.panel_count()));
}

void ConvFilters::pack(const SimdKernels& simd, FunctionRef<const float*(int64_t, int64_t, float*)> filters,
                       float* packed, float* spare) const {
  if (method_ == Method::kDepthwise) {
    return simd.transpose({filters(0, taps_ * groups_, spare), taps_}, groups_, taps_, {packed, groups_});
  }
  const int64_t panels = layout_.panel_count();
  for (int64_t index = 0; index < groups_ * panels; ++index, packed += float_count(layout_) / panels) {
    const Range cols = layout_.part(panels, index % panels);
    const PackedMatrix panel = PackedMatrix::layout(*layout_.kernel, taps_ * inputs_, cols.size());
    const int64_t size = float_count(panel);
    const float* const source =
        filters((index / panels * outputs_ + cols.begin) * panel.depth, cols.size() * panel.depth, spare);
    float* const direct = method_ == Method::kWinograd ? spare + 2 * size : packed;
    pack_filters(simd, source, taps_, panel.at(direct), spare + size);
    if (method_ == Method::kWinograd) winograd_.transform_panel(simd, direct, size / panel.depth, packed);
  }
}

}  // namespace ferrule::cpu
