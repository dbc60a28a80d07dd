// The table of GEMM kernels. It is compiled for each instruction set, and for each extension of its multipliers.
#include "cpu/gemm/gemm_kernel.h"

// The kernels of a simd/ folder are in the namespace `vectors`, those of simd/dot/ in `dots`, and those of simd/matrix/
// and simd/amx/ in `matrices`.
// clang-format off
#define FERRULE_GEMM_KERNELS(X)                                   \
  X(vectors, kFmaGemm)                                            \
  X(vectors, kFmaGemmOfFloat16)                                   \
  X(vectors, kFmaGemmOfBFloat16)                                  \
  X(vectors, kBlockQuantizedGemv)                                 \
  X(vectors, kBlockQuantizedGemm)                                 \
  X(dots, kBlockQuantizedGemmOfInt8)                              \
  X(dots, kInt8Gemm)                                              \
  FERRULE_WITH_AVX2(X(dots, kInt16Gemm))                          \
  FERRULE_WITH_BF16(X(matrices, kBFloat16Gemm))                   \
  FERRULE_WITH_AMX(X(matrices, kAmxSixProducts)                   \
                   X(matrices, kAmxThreeProducts)                 \
                   X(matrices, kAmxOneProduct)                    \
                   X(matrices, kAmxInt8Gemm)                      \
                   X(matrices, kAmxBlockQuantizedSixProducts)     \
                   X(matrices, kAmxBlockQuantizedThreeProducts)   \
                   X(matrices, kAmxBlockQuantizedOneProduct))
// clang-format on

#ifdef __AVX2__
#define FERRULE_WITH_AVX2(...) __VA_ARGS__
#else
#define FERRULE_WITH_AVX2(...)
#endif
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define FERRULE_WITH_BF16(...) __VA_ARGS__
#else
#define FERRULE_WITH_BF16(...)
#endif
#if defined(__AMX_TILE__) || defined(FERRULE_EMULATES_AMX)
#define FERRULE_WITH_AMX(...) __VA_ARGS__
#else
#define FERRULE_WITH_AMX(...)
#endif

#define FERRULE_NAMESPACE_vectors FERRULE_VECTOR_ISA  // NOLINT(readability-identifier-naming)
#define FERRULE_NAMESPACE_dots FERRULE_DOT_ISA        // NOLINT(readability-identifier-naming)
#define FERRULE_NAMESPACE_matrices FERRULE_ISA        // NOLINT(readability-identifier-naming)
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
