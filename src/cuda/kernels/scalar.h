// The arithmetic of single floats. NVRTC compiles this header too, so it uses nothing of the standard library but C's
// mathematical functions.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/any_device.h"
#include "core/opcode.h"

#ifndef __CUDA_ARCH__
#include <numbers>

#include "core/narrow_float.h"
#endif

namespace ferrule::cuda {

struct Half {
  uint16_t bits;

  FERRULE_ON_ANY_DEVICE static Half of(float value) {
    uint16_t rounded = 0;
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
#else
    rounded = encode_narrow_float(value, DataType::kFloat16);
#endif
    return {rounded};
  }

  FERRULE_ON_ANY_DEVICE explicit operator float() const {
    float value = 0;
#ifdef __CUDA_ARCH__
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
#else
    value = static_cast<float>(decode_narrow_float(bits, DataType::kFloat16));
#endif
    return value;
  }
};

struct BFloat16 {
  uint16_t bits;

  FERRULE_ON_ANY_DEVICE static BFloat16 of(float value) {
    uint16_t rounded = 0;
#ifdef __CUDA_ARCH__
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
#else
    rounded = encode_narrow_float(value, DataType::kBFloat16);
#endif
    return {rounded};
  }

  FERRULE_ON_ANY_DEVICE explicit operator float() const {
#ifdef __CUDA_ARCH__
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
#else
    return static_cast<float>(decode_narrow_float(bits, DataType::kBFloat16));
#endif
  }
};

FERRULE_ON_ANY_DEVICE void assign(float& target, float value) { target = value; }
FERRULE_ON_ANY_DEVICE void assign(Half& target, float value) { target = Half::of(value); }
FERRULE_ON_ANY_DEVICE void assign(BFloat16& target, float value) { target = BFloat16::of(value); }

template <class T>
FERRULE_ON_ANY_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// Both keep NaN.
template <class T>
FERRULE_ON_ANY_DEVICE T larger(T a, T b) {
  return is_nan(a) || a > b ? a : b;
}
template <class T>
FERRULE_ON_ANY_DEVICE T smaller(T a, T b) {
  return is_nan(a) || a < b ? a : b;
}

FERRULE_ON_ANY_DEVICE float sigmoid(float x) { return x < 0 ? expf(x) / (1 + expf(x)) : 1 / (1 + expf(-x)); }
FERRULE_ON_ANY_DEVICE float softplus(float x) { return larger(x, 0.0F) + log1pf(expf(-fabsf(x))); }
FERRULE_ON_ANY_DEVICE float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }

/// x / π, less an even number. CUDA's own `sinf` reduces large angles in an array, which gives every kernel that calls
/// it a stack frame. Here 1 / π is in pieces of 29 bits, whose products with a float are exact.
FERRULE_ON_ANY_DEVICE double half_turns(float x) {
  const auto part = [x](double piece) { return x * piece - 2 * rint(x * piece / 2); };
  constexpr float kSmallAngle = 0x1p10F;
  if (fabsf(x) <= kSmallAngle) return x * 0x1.45f306dc9c883p-2;
  return part(0xa2f9836p-29) + part(0x1c9c882ap-58) + part(0xa7f09d5p-87) + part(0x1e8fa9a6p-116) +
         part(0x1dc0db62p-145) + part(0x12b32788p-174) + part(0xe4107f9p-203);
}

#ifdef __CUDA_ARCH__
FERRULE_ON_ANY_DEVICE double sin_of_half_turns(double turns) { return sinpi(turns); }
FERRULE_ON_ANY_DEVICE double cos_of_half_turns(double turns) { return cospi(turns); }
#else
FERRULE_ON_ANY_DEVICE double sin_of_half_turns(double turns) { return std::sin(turns * std::numbers::pi); }
FERRULE_ON_ANY_DEVICE double cos_of_half_turns(double turns) { return std::cos(turns * std::numbers::pi); }
#endif

FERRULE_ON_ANY_DEVICE float tangent(float x) {
  const double turns = half_turns(x);
  return static_cast<float>(sin_of_half_turns(turns) / cos_of_half_turns(turns));
}

/// Where the opcode is a constant, only its case is left.
FERRULE_ON_ANY_DEVICE float apply(Opcode opcode, float x, float y, float z, float alpha, float beta) {
  switch (opcode) {
    case Opcode::kCopy: break;
    case Opcode::kAbs: return fabsf(x);
    case Opcode::kNeg: return -x;
    case Opcode::kSqrt: return sqrtf(x);
    case Opcode::kReciprocal: return 1 / x;
    case Opcode::kFloor: return floorf(x);
    case Opcode::kCeil: return ceilf(x);
    case Opcode::kRound: return rintf(x);
    case Opcode::kExp: return expf(x);
    case Opcode::kLog: return logf(x);
    case Opcode::kSin: return static_cast<float>(sin_of_half_turns(half_turns(x)));
    case Opcode::kCos: return static_cast<float>(cos_of_half_turns(half_turns(x)));
    case Opcode::kTan: return tangent(x);
    case Opcode::kAsin: return asinf(x);
    case Opcode::kAcos: return acosf(x);
    case Opcode::kAtan: return atanf(x);
    case Opcode::kSinh: return sinhf(x);
    case Opcode::kCosh: return coshf(x);
    case Opcode::kAsinh: return asinhf(x);
    case Opcode::kAcosh: return acoshf(x);
    case Opcode::kAtanh: return atanhf(x);
    case Opcode::kExpm1: return expm1f(x);
    case Opcode::kLog1p: return log1pf(x);
    case Opcode::kSign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Opcode::kErf: return erff(x);
    case Opcode::kTanh: return tanhf(x);
    case Opcode::kSigmoid: return sigmoid(x);
    case Opcode::kSoftplus: return softplus(x);
    case Opcode::kMish: return x * tanhf(softplus(x));
    case Opcode::kGelu: return 0.5F * x * erfcf(-0.70710678F * x);
    case Opcode::kGeluTanh: return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
    case Opcode::kSwish: return x * sigmoid(alpha * x);
    case Opcode::kHardSigmoid: return clamp(alpha * x + beta, 0, 1);
    case Opcode::kSoftsign: return x / (1 + fabsf(x));
    case Opcode::kHardSwish: return x * clamp(x / 6 + 0.5F, 0, 1);
    case Opcode::kElu: return beta * (x > 0 ? x : alpha * expm1f(x));
    case Opcode::kClamp: return clamp(x, alpha, beta);
    case Opcode::kAdd: return x + y;
    case Opcode::kSub: return x - y;
    case Opcode::kMul: return x * y;
    case Opcode::kDiv: return x / y;
    case Opcode::kMin: return smaller(x, y);
    case Opcode::kMax: return larger(x, y);
    case Opcode::kPow: return powf(x, y);
    case Opcode::kPRelu: return x < 0 ? x * y : x;
    case Opcode::kSelect: return x != 0 ? y : z;
  }
  return x;
}

}  // namespace ferrule::cuda
