#pragma once

#include <string_view>

namespace ferrule {

/// The library's version, as "major.minor.patch".
std::string_view version();

/// The instruction set of the CPU kernels in use: "baseline", "avx2", "avx512" or "neon".
std::string_view cpu_instruction_set();

}  // namespace ferrule
