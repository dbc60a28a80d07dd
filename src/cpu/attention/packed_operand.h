#pragma once

#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {

/// A right operand that is packed anew for each use, as keys and values are. It is always packed as floats, and also
/// for a kernel that rounds if there is one and its elements allow.
class PackedOperand {
 public:
  /// No use is deeper or wider than `shape`. Its batch counts the blocks of rows that meet one packed operand.
  PackedOperand(const SimdKernels& simd, const GemmShape& shape, Accuracy accuracy)
      : floats_(matrix_layout(simd, shape.depth, shape.cols)), rounded_(layout_for_one_use(simd, shape, accuracy)) {}

  struct Packed {
    std::span<const float> floats;
    PackedMatrix matrix;
  };

  int64_t float_count() const { return aligned_floats(floats_) + (rounds() ? aligned_floats(rounded_) : 0); }
  int64_t left_bytes(int64_t rows) const { return packed_bytes_for(rounded_, rows); }

  Packed pack(const SimdKernels& simd, const MatrixOperand& source, int64_t depth, int64_t cols, bool may_round,
              float* memory) const {
    const PackedMatrix floats = PackedMatrix::layout(*floats_.kernel, depth, cols).at(memory);
    pack_matrix(simd, source, floats);
    const Packed exact{{memory, static_cast<size_t>(cpu::float_count(floats))}, floats};
    if (!rounds() || !may_round) return exact;
    const PackedMatrix rounded =
        PackedMatrix::layout(*rounded_.kernel, depth, cols).at(memory + aligned_floats(floats_));
    for (int64_t panel = 0; panel < rounded.panel_count(); ++panel) {
      if (!round_panel(simd, floats, rounded, panel)) return exact;
    }
    return {exact.floats, rounded};
  }

 private:
  static int64_t aligned_floats(const PackedMatrix& matrix) { return round_up(cpu::float_count(matrix), kMaxLanes); }
  bool rounds() const { return rounded_.kernel != floats_.kernel; }

  PackedMatrix floats_;
  PackedMatrix rounded_;
};

}  // namespace ferrule::cpu
