#pragma once

#include "cpu/conv/winograd.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {

/// The filters of a convolution: which algorithm they suit, and how they are packed for it.
class ConvFilters {
 public:
  enum class Method : uint8_t { kGemm, kDepthwise, kWinograd };

  /// `shape` is [outputs, inputs of a group, taps...].
  ConvFilters(const SimdKernels& simd, const Shape& shape, int64_t groups,
              const std::optional<WinogradFilters>& winograd = std::nullopt);

  Method method() const { return method_; }
  int64_t groups() const { return groups_; }
  /// The channels of one group.
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  const WinogradFilters& winograd() const { return winograd_; }

  /// The layout of one group's weights, as floats. Depthwise filters are not in it, but are [taps][channels].
  const PackedMatrix& layout() const { return layout_; }

  /// Tells apart the packed forms of one constant.
  std::string form() const;
  int64_t packed_floats() const;
  int64_t spare_floats() const;
  /// `filters` gives the elements [first, first + count) in row-major order. It may put them in `room`.
  void pack(const SimdKernels& simd, FunctionRef<const float*(int64_t first, int64_t count, float* room)> filters,
            float* packed, float* spare) const;

 private:
  Method method_;
  int64_t groups_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  WinogradFilters winograd_;
  PackedMatrix layout_;
};

}  // namespace ferrule::cpu
