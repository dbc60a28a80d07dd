// The dot product of pairs of 16-bit integers, in each 32-bit lane.
#pragma once

#include "cpu/common/simd/bytes.h"

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR

namespace ferrule::cpu::FERRULE_ISA {

struct Int16Dot {
  HWY_INLINE static void add(Ints& sum, Ints pair, Ints weights) {
    auto raw = sum.raw;
#if defined(__AVX512VNNI__)
    asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(pair.raw), "v"(weights.raw));
#elif defined(__AVXVNNI__)
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(raw) : "x"(pair.raw), "x"(weights.raw));
#else
    decltype(raw) products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(raw), "=&v"(products) : "v"(pair.raw), "v"(weights.raw));
#endif
    sum.raw = raw;
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA

#endif
