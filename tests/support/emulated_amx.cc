#include "support/emulated_amx.h"

#include <algorithm>
#include <array>
#include <deque>
#include <string_view>

#include "core/os/cpu_info.h"
#include "cpu/gemm/gemm_kernel.h"

#ifdef __x86_64__
namespace ferrule::cpu::amx_on_avx2 {
extern const GemmKernel* const kGemmKernels[];
}
namespace ferrule::cpu::amx_on_avx512 {
extern const GemmKernel* const kGemmKernels[];
}
#endif

namespace ferrule {
namespace {

// The less accurate kernels stay the cheaper.
template <int kRank>
double token_cost(const cpu::GemmShape& shape) {
  return shape.rows > 1 ? 1e-3 / kRank : 1e30;
}

[[maybe_unused]] cpu::SimdKernels preferring_amx(Isa vectors, const cpu::GemmKernel* const* table) {
  static auto& copies = *new std::deque<cpu::GemmKernel>;
  static auto& tables = *new std::deque<std::vector<const cpu::GemmKernel*>>;
  std::vector<const cpu::GemmKernel*>& own = tables.emplace_back();
  for (; *table; ++table) {
    cpu::GemmKernel& kernel = copies.emplace_back(**table);
    if (std::string_view(kernel.name).starts_with("amx"))
      kernel.cost = std::array{token_cost<1>, token_cost<2>, token_cost<3>}.at(static_cast<size_t>(kernel.accuracy));
    own.push_back(&kernel);
  }
  own.push_back(nullptr);
  cpu::SimdKernels kernels = cpu::simd_kernels(vectors);
  kernels.gemm_kernels = own.data();
  return kernels;
}

}  // namespace

const std::vector<cpu::SimdKernels>& emulated_amx_kernels() {
  static const std::vector<cpu::SimdKernels> all = [] {
    std::vector<cpu::SimdKernels> kernels;
#ifdef __x86_64__
    for (const Isa isa : supported_isas()) {
      if (isa == Isa::kAvx2) kernels.push_back(preferring_amx(isa, cpu::amx_on_avx2::kGemmKernels));
      if (isa == Isa::kAvx512Bf16) kernels.push_back(preferring_amx(isa, cpu::amx_on_avx512::kGemmKernels));
    }
#endif
    return kernels;
  }();
  return all;
}

}  // namespace ferrule
