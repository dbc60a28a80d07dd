// Block-quantized weights on AMX. They are widened, since the tiles multiply bfloat16 sooner than the vector units
// could scale the integer sums of each block.
#include "cpu/quantized/simd/block_quantized.h"

#include "cpu/gemm/simd/amx/bfloat16_pieces.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Sums leave the tiles after each such piece.
constexpr int64_t kWidenedDepth = 768;

template <int kPieces>
consteval GemmKernel widening_kernel() {
  GemmKernel kernel = float_pieces_kernel<kPieces>("amx block-quantized gemm");
  kernel.right = &FERRULE_VECTOR_ISA::kBlockQuantizedPanels;

  kernel.scratch_per_depth = kPanelWidth * sizeof(float);
  kernel.run = [](const GemmBlock& block) {
    FERRULE_VECTOR_ISA::multiply_widened_panels(block, kWidenedDepth, multiply_float_pieces<kPieces>);
  };
  kernel.cost = [](const GemmShape& shape) {
    return cycles_with_pieces<kPieces>(shape) + cycles_for(shape, kInstructionsToWiden);
  };
  return kernel;
}

}  // namespace

extern constinit const GemmKernel kAmxBlockQuantizedSixProducts = widening_kernel<3>();
extern constinit const GemmKernel kAmxBlockQuantizedThreeProducts = widening_kernel<2>();
extern constinit const GemmKernel kAmxBlockQuantizedOneProduct = widening_kernel<1>();

}  // namespace ferrule::cpu::FERRULE_ISA
