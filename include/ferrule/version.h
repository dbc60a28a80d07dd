#pragma once

#include <string_view>

#include "ferrule/export.h"

namespace ferrule {

/// The library's version, as "major.minor.patch".
FERRULE_API std::string_view version();

/// The instruction set of the CPU kernels in use: "baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni",
/// "avx512_bf16", "amx", "neon", "neon_dot" or "neon_i8mm".
FERRULE_API std::string_view cpu_instruction_set();

}  // namespace ferrule
