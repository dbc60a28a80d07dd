#include "cpu/quantized/simd/integer/dot.h"

namespace ferrule::cpu::FERRULE_ISA {

extern constinit const IntegerKernels kIntegerKernels{
    .group = kGroup,
    .quant_bytes = sizeof(Quant),
    .quant_offset = kQuantOffset,
    .pairs_saturate = FERRULE_PAIRS_SATURATE,
    .prepare = prepare_quants,
    .gemm = integer_gemm,
    .finish = finish_sums,
    .quantize_blocks = quantize_blocks,
    .multiply_nibbles = multiply_nibbles,
};

}  // namespace ferrule::cpu::FERRULE_ISA
