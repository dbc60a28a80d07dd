#pragma once

#include "cpu/conv/lower_conv.h"

namespace ferrule::cpu {

/// The way to run a Conv with its channels first, for one whose groups have too few outputs to fill a vector.
class PlanarConv {
 public:
  /// Absent if channels-last is sure to be faster. `conv` must have been packed, if it ever will be.
  static std::optional<PlanarConv> of(const Lowering& lowering, const Conv& conv);

  LayoutCosts layout_costs(const NodeShapes& shapes, int image) const;
  View bind(Binder& binder, const Conv& conv, const View& image) const;

 private:
  PlanarConv(const SimdKernels& simd, const Node& node, Shape filters);

  const SimdKernels* simd_;
  const Node* node_;
  Shape filters_;
  int64_t groups_;
  const void* weights_ = nullptr;  // Null if each run reads them from the input.
};

}  // namespace ferrule::cpu
