#pragma once

#include "cpu/conv/lower_filters.h"
#include "cpu/conv/lower_window.h"
#include "cpu/gemm/lower_gemm.h"

namespace ferrule::cpu {

/// One Conv of a group, with the elementwise nodes that follow it.
class Conv {
 public:
  Conv(const Lowering& lowering, const Node& node, CpuExpression expression);

  /// Packs the weights now, if they are constant. Otherwise each run does.
  void pack(const Lowering& lowering);
  /// It has no data unless the weights have been packed.
  const PackedMatrix& packed() const { return packed_; }
  int weights_position() const { return weights_; }
  const CpuExpression& expression() const { return expression_; }

  Window window(const Binder& binder, const Shape& image) const;
  SumsLayout layout(const Binder& binder, const Shape& image) const;
  /// Emits the steps and returns their result. `is_output` is as for `CpuExpression::bind_after`. `substitute` has
  /// packed weights to use in place of its own.
  View bind(Binder& binder, const View& image, bool is_output, std::optional<Address> substitute = {}) const;

 private:
  void choose_method_for_changing_weights(const Lowering& lowering);
  ConvFilters filters(const Binder& binder) const;
  Address emit_filter_packing(Binder& binder, const ConvFilters& filters) const;
  void emit_windowed(Binder& binder, View image, const ConvFilters& filters, const PackedWeights& weights,
                     Window window, Sums& sums) const;

  const SimdKernels* simd_;
  const Node* node_;
  CpuExpression expression_;
  int weights_;
  std::optional<ConvFilters> filters_;
  PackedMatrix packed_;
};

}  // namespace ferrule::cpu
