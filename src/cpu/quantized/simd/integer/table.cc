#include "cpu/quantized/simd/integer/dot.h"

namespace ferrule::cpu::FERRULE_ISA {

extern constinit const IntegerKernels kIntegerKernels{
    .group = kGroup,
    .level_bytes = sizeof(Level),
    .level_offset = kLevelOffset,
    .pairs_saturate = FERRULE_PAIRS_SATURATE,
    .prepare = prepare_levels,
    .gemm = integer_gemm,
    .finish = finish_sums,
    .quantize_blocks = quantize_blocks,
    .multiply_nibbles = multiply_nibbles,
};

}  // namespace ferrule::cpu::FERRULE_ISA
