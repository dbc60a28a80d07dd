#include "cpu/common/simd_kernels.h"

#include "core/check.h"
#include "core/os/cpu_info.h"
#include "cpu/common/integer_kernels.h"

namespace ferrule::cpu {

// Defined by the table.cc of simd/ and of simd/integer/, once for each instruction set.
#define FERRULE_DECLARE_TABLES(isa)            \
  namespace isa {                              \
  extern const SimdKernels kKernels;           \
  extern const IntegerKernels kIntegerKernels; \
  }
FERRULE_DECLARE_TABLES(baseline)
FERRULE_DECLARE_TABLES(avx2)
FERRULE_DECLARE_TABLES(avx2_vnni)
FERRULE_DECLARE_TABLES(avx512)
FERRULE_DECLARE_TABLES(avx512_vnni)
FERRULE_DECLARE_TABLES(neon)
FERRULE_DECLARE_TABLES(neon_dot)

namespace {

template <const SimdKernels& kFloats, const IntegerKernels& kIntegers>
const SimdKernels& combined() {
  static const SimdKernels kernels = [] {
    SimdKernels both = kFloats;
    both.integer = &kIntegers;
    return both;
  }();
  return kernels;
}

}  // namespace

const SimdKernels& simd_kernels(Isa isa) {
  switch (isa) {
    case Isa::kBaseline: return combined<baseline::kKernels, baseline::kIntegerKernels>();
#if defined(__x86_64__)
    case Isa::kAvx2: return combined<avx2::kKernels, avx2::kIntegerKernels>();
    case Isa::kAvx2Vnni: return combined<avx2::kKernels, avx2_vnni::kIntegerKernels>();
    case Isa::kAvx512: return combined<avx512::kKernels, avx512::kIntegerKernels>();
    case Isa::kAvx512Vnni: return combined<avx512::kKernels, avx512_vnni::kIntegerKernels>();
#elif defined(__aarch64__)
    case Isa::kNeon: return combined<neon::kKernels, neon::kIntegerKernels>();
    case Isa::kNeonDot: return combined<neon::kKernels, neon_dot::kIntegerKernels>();
#endif
    default: fail(ErrorCode::kUnsupported, "this build has no kernels for {}", isa);
  }
}

}  // namespace ferrule::cpu
