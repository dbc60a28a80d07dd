#include "cpu/kernels/simd_kernels.h"

#include "core/check.h"
#include "core/cpu_info.h"

namespace ferrule::cpu {

// Defined by simd/table.cc, once for each instruction set.
namespace baseline {
extern const SimdKernels kKernels;
}
namespace avx2 {
extern const SimdKernels kKernels;
}
namespace avx512 {
extern const SimdKernels kKernels;
}
namespace neon {
extern const SimdKernels kKernels;
}

const SimdKernels& simd_kernels(Isa isa) {
  switch (isa) {
    case Isa::kBaseline: return baseline::kKernels;
#if defined(__x86_64__)
    case Isa::kAvx2: return avx2::kKernels;
    case Isa::kAvx512: return avx512::kKernels;
#elif defined(__aarch64__)
    case Isa::kNeon: return neon::kKernels;
#endif
    default: fail(ErrorCode::kUnsupported, "this build has no kernels for {}", isa);
  }
}

}  // namespace ferrule::cpu
