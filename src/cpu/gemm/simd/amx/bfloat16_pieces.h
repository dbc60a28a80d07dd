// Floats on AMX. A float is the exact sum of three bfloat16 pieces: high, middle and low. The six largest products of
// pieces are as accurate as FMA, three keep 15 bits, and one keeps 8.
#pragma once

#include "cpu/gemm/simd/amx/tiled_gemm.h"
#include "cpu/gemm/simd/matrix/bfloat16.h"

namespace ferrule::cpu::FERRULE_ISA {

/// For two pieces and for three.
extern const LeftFormat kSplitRows[2];

/// The microkernels for panels of floats, by the pieces of each operand.
template <int kPieces>
void multiply_float_pieces(const GemmBlock& block);

template <int kPieces>
double cycles_with_pieces(const GemmShape& shape) {
  constexpr double kToMultiply[] = {90, 250, 480};
  return cycles_on_tiles(shape, kAmxRowBytes / sizeof(uint16_t), kToMultiply[kPieces - 1], 130 * kPieces) +
         kPieces * cycles_to_round(shape);
}

template <int kPieces>
consteval GemmKernel float_pieces_kernel(const char* name) {
  constexpr Accuracy kAccuracies[] = {Accuracy::kBFloat16, Accuracy::kTf32, Accuracy::kFloat32};
  return {.name = name,
          .accuracy = kAccuracies[kPieces - 1],
          .tile = kAmxKernelTile,
          .left = kPieces == 1 ? &kBFloat16Rows : &kSplitRows[kPieces / 3],
          .right = &FERRULE_VECTOR_ISA::kFloatPanels,
          .epilogue = RegisterEpilogue::kScaleAndAddends,
          .run = multiply_float_pieces<kPieces>,
          .cost = cycles_with_pieces<kPieces>};
}

}  // namespace ferrule::cpu::FERRULE_ISA
