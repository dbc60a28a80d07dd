// The table of GEMM kernels. It is compiled for each instruction set, and for each extension of its dot products.
#include "cpu/gemm/gemm_kernel.h"

// The kernels of a simd/ folder are in the namespace `vectors`, and those of simd/dot/ in `dots`.
#define FERRULE_GEMM_KERNELS(X)          \
  X(vectors, kFmaGemm)                   \
  X(vectors, kFmaGemmOfFloat16)          \
  X(vectors, kFmaGemmOfBFloat16)         \
  X(vectors, kBlockQuantizedGemv)        \
  X(vectors, kBlockQuantizedGemm)        \
  X(dots, kBlockQuantizedGemmOfInt8)     \
  X(dots, kInt8Gemm)                     \
  FERRULE_WITH_AVX2(X(dots, kInt16Gemm)) \
  FERRULE_WITH_AVX512_BF16(X(dots, kBFloat16Gemm))

#ifdef __AVX2__
#define FERRULE_WITH_AVX2(...) __VA_ARGS__
#else
#define FERRULE_WITH_AVX2(...)
#endif
#ifdef __AVX512BF16__
#define FERRULE_WITH_AVX512_BF16(...) __VA_ARGS__
#else
#define FERRULE_WITH_AVX512_BF16(...)
#endif

#define FERRULE_NAMESPACE_vectors FERRULE_VECTOR_ISA  // NOLINT(readability-identifier-naming)
#define FERRULE_NAMESPACE_dots FERRULE_ISA            // NOLINT(readability-identifier-naming)
#define FERRULE_DECLARE(kind, name)    \
  namespace FERRULE_NAMESPACE_##kind { \
    extern const GemmKernel name;      \
  }
#define FERRULE_ADDRESS(kind, name) &FERRULE_NAMESPACE_##kind::name,

namespace ferrule::cpu {

FERRULE_GEMM_KERNELS(FERRULE_DECLARE)

namespace FERRULE_ISA {
extern constinit const GemmKernel* const kGemmKernels[] = {FERRULE_GEMM_KERNELS(FERRULE_ADDRESS) nullptr};
}

}  // namespace ferrule::cpu
