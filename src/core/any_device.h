#pragma once

/// For code that is compiled both for a GPU and for the host. It is always inlined, so that a copy with wide
/// instructions cannot be linked into narrower code.
#ifdef __CUDACC__
#define FERRULE_ON_ANY_DEVICE __host__ __device__ __forceinline__
#else
#define FERRULE_ON_ANY_DEVICE [[gnu::always_inline]] inline
#endif

/// Before a loop over an array that is to stay in a GPU's registers.
#ifdef __CUDA_ARCH__
#define FERRULE_UNROLL _Pragma("unroll")
#else
#define FERRULE_UNROLL
#endif
