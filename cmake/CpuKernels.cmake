# Compiles the SIMD kernels once for each instruction set.
