// The register tile of the GEMM kernels that run on the vector units.
#pragma once

#include "cpu/common/simd/bytes.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu::FERRULE_ISA {

/// Its sums, a row of `b` and an element of `a` fill the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

inline constexpr int64_t kCacheLine = 64;

/// The cycles that a GEMM takes with so many vector instructions for each vector of its weights, at two a cycle.
HWY_INLINE double cycles_for(const GemmShape& shape, double instructions) {
  return static_cast<double>(shape.batch * rounded_up(shape.cols, kLanes)) * static_cast<double>(shape.depth) *
         instructions / (2 * kLanes);
}

}  // namespace ferrule::cpu::FERRULE_ISA

namespace ferrule::cpu::FERRULE_VECTOR_ISA {
/// Each panel is a row-major matrix as wide as the tile.
extern const PanelFormat kFloatPanels;
/// The microkernel for those.
void multiply_floats(const GemmBlock& block);
}  // namespace ferrule::cpu::FERRULE_VECTOR_ISA
