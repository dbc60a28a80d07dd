// The operations of an elementwise program, on any device.
#pragma once

#include <cstdint>

namespace ferrule {

enum class Opcode : uint8_t {
  kCopy,
  kAbs,
  kNeg,
  kSqrt,
  kReciprocal,
  kFloor,
  kCeil,
  kRound,
  kExp,
  kLog,
  kExpm1,
  kLog1p,
  kSign,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kTanh,
  kSigmoid,
  kSoftplus,
  kMish,
  kGelu,
  kGeluTanh,
  kSwish,        ///< x * sigmoid(alpha * x)
  kHardSigmoid,  ///< clamp(alpha * x + beta, 0, 1)
  kHardSwish,
  kSoftsign,
  kElu,    ///< beta * (x > 0 ? x : alpha * (exp(x) - 1))
  kClamp,  ///< To [alpha, beta].
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kPow,
  kPRelu,
  kSelect,  ///< The second argument where the first is not 0, and otherwise the third.
};

}  // namespace ferrule
