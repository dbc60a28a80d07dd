#include "core/float_mode.h"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace ferrule {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kDenormalsAsZero = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;

uint64_t read_control_bits() { return _mm_getcsr() & ~uint32_t{_MM_EXCEPT_MASK}; }
void write_control_bits(uint64_t bits) { _mm_setcsr(static_cast<uint32_t>(bits) | (_mm_getcsr() & _MM_EXCEPT_MASK)); }
#elif defined(__aarch64__)
constexpr uint64_t kDenormalsAsZero = uint64_t{1} << 24;  // FPCR.FZ

uint64_t read_control_bits() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void write_control_bits(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
#error "Ferrule does not know this processor's floating-point control register"
#endif

}  // namespace

FloatMode FloatMode::current() { return {read_control_bits()}; }

FloatMode FloatMode::with_denormals_as_zero() const { return {control_bits | kDenormalsAsZero}; }

FloatModeScope::FloatModeScope(FloatMode mode) : has_changed_(mode != outer_) {
  if (has_changed_) write_control_bits(mode.control_bits);
}

FloatModeScope::~FloatModeScope() {
  if (has_changed_) write_control_bits(outer_.control_bits);
}

}  // namespace ferrule
