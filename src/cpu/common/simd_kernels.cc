#include "cpu/common/simd_kernels.h"

#include "core/check.h"
#include "core/narrow_float.h"
#include "core/os/cpu_info.h"

namespace ferrule::cpu {

// Defined by simd/table.cc and simd/gemm_kernels.cc, once for each instruction set.
#define FERRULE_DECLARE_TABLES(isa)              \
  namespace isa {                                \
  extern const SimdKernels kKernels;             \
  extern const GemmKernel* const kGemmKernels[]; \
  }
FERRULE_DECLARE_TABLES(baseline)
FERRULE_DECLARE_TABLES(avx2)
FERRULE_DECLARE_TABLES(avx2_vnni)
FERRULE_DECLARE_TABLES(avx512)
FERRULE_DECLARE_TABLES(avx512_vnni)
FERRULE_DECLARE_TABLES(avx512_bf16)
FERRULE_DECLARE_TABLES(amx)
FERRULE_DECLARE_TABLES(neon)
FERRULE_DECLARE_TABLES(neon_dot)
FERRULE_DECLARE_TABLES(neon_i8mm)

namespace {

template <const SimdKernels& kVectors, const GemmKernel* const* kGemms>
const SimdKernels& combined() {
  static const SimdKernels kernels = [] {
    SimdKernels both = kVectors;
    both.gemm_kernels = kGemms;
    return both;
  }();
  return kernels;
}

}  // namespace

void narrow_singly(Conversion conversion, const float* source, int64_t count, uint16_t* target) {
  const DataType type = conversion == Conversion::kToFloat16 ? DataType::kFloat16 : DataType::kBFloat16;
  for (int64_t i = 0; i < count; ++i) target[i] = encode_narrow_float(source[i], type);
}

void narrow_to_fp16(const SimdKernels& simd, const float* source, int64_t count, uint16_t* target) {
  const int64_t done = simd.convert(Conversion::kToFloat16, source, count, target);
  narrow_singly(Conversion::kToFloat16, source + done, count - done, target + done);
}

const SimdKernels& simd_kernels(Isa isa) {
  switch (isa) {
    case Isa::kBaseline: return combined<baseline::kKernels, baseline::kGemmKernels>();
#if defined(__x86_64__)
    case Isa::kAvx2: return combined<avx2::kKernels, avx2::kGemmKernels>();
    case Isa::kAvx2Vnni: return combined<avx2::kKernels, avx2_vnni::kGemmKernels>();
    case Isa::kAvx512: return combined<avx512::kKernels, avx512::kGemmKernels>();
    case Isa::kAvx512Vnni: return combined<avx512::kKernels, avx512_vnni::kGemmKernels>();
    case Isa::kAvx512Bf16: return combined<avx512::kKernels, avx512_bf16::kGemmKernels>();
    case Isa::kAmx: return combined<avx512::kKernels, amx::kGemmKernels>();
#elif defined(__aarch64__)
    case Isa::kNeon: return combined<neon::kKernels, neon::kGemmKernels>();
    case Isa::kNeonDot: return combined<neon::kKernels, neon_dot::kGemmKernels>();
    case Isa::kNeonI8mm: return combined<neon::kKernels, neon_i8mm::kGemmKernels>();
#endif
    default: fail(ErrorCode::kUnsupported, "this build has no kernels for {}", isa);
  }
}

}  // namespace ferrule::cpu
