#pragma once

#include <vector>

#include "cpu/common/simd_kernels.h"

namespace ferrule {

/// The kernels for AMX on emulated tiles, with each kind of vector code that this processor runs: none without AVX2.
/// They are taken for every GEMM of more than one row, whatever it would cost.
const std::vector<cpu::SimdKernels>& emulated_amx_kernels();

}  // namespace ferrule
