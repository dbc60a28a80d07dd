// Kernels that make each element from those that broadcast to it.
#pragma once

#include "core/opcode.h"
#include "core/optimizer_step.h"
#include "cuda/kernels/array.h"

namespace ferrule::cuda {

FERRULE_ON_ANY_DEVICE float sigmoid(float x) { return x < 0 ? expf(x) / (1 + expf(x)) : 1 / (1 + expf(-x)); }
FERRULE_ON_ANY_DEVICE float softplus(float x) { return larger(x, 0.0F) + log1pf(expf(-fabsf(x))); }
FERRULE_ON_ANY_DEVICE float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }

/// A chain of float operators, which each thread interprets. All take the same branches.
struct Formula {
  static constexpr int kMaxTerms = 28;
  static constexpr int kMaxOperands = 16;

  struct Term {
    enum class Kind : uint8_t { kOperand, kConstant, kOperation };

    Kind kind = Kind::kOperation;
    Opcode opcode = Opcode::kCopy;
    std::array<uint8_t, 3> arguments{};  ///< Earlier terms, or the number of the operand.
    float alpha = 0;                     ///< Also the value of a constant.
    float beta = 0;
  };

  int length = 0;
  std::array<Term, kMaxTerms> terms{};

  FERRULE_ON_ANY_DEVICE static float apply(const Term& term, const float* values) {
    const float x = values[term.arguments[0]];
    const float y = values[term.arguments[1]];
    switch (term.opcode) {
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
      case Opcode::kSin: return sinf(x);
      case Opcode::kCos: return cosf(x);
      case Opcode::kTan: return tanf(x);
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
      case Opcode::kSwish: return x * sigmoid(term.alpha * x);
      case Opcode::kHardSigmoid: return clamp(term.alpha * x + term.beta, 0, 1);
      case Opcode::kSoftsign: return x / (1 + fabsf(x));
      case Opcode::kHardSwish: return x * clamp(x / 6 + 0.5F, 0, 1);
      case Opcode::kElu: return term.beta * (x > 0 ? x : term.alpha * expm1f(x));
      case Opcode::kClamp: return clamp(x, term.alpha, term.beta);
      case Opcode::kAdd: return x + y;
      case Opcode::kSub: return x - y;
      case Opcode::kMul: return x * y;
      case Opcode::kDiv: return x / y;
      case Opcode::kMin: return smaller(x, y);
      case Opcode::kMax: return larger(x, y);
      case Opcode::kPow: return powf(x, y);
      case Opcode::kPRelu: return x < 0 ? x * y : x;
      case Opcode::kSelect: return x != 0 ? y : values[term.arguments[2]];
    }
    return x;
  }

  template <class Operand>
  FERRULE_ON_ANY_DEVICE float evaluate(Operand operand) const {
    std::array<float, kMaxTerms> values;
    for (int i = 0; i < length; ++i) {
      const Term& term = terms[i];
      values[i] = term.kind == Term::Kind::kOperand    ? operand(term.arguments[0])
                  : term.kind == Term::Kind::kConstant ? term.alpha
                                                       : apply(term, values.data());
    }
    return values[length - 1];
  }
};

struct Pointwise {
  Walk walk;
  Formula formula;
  std::array<Array, Formula::kMaxOperands> operands;
  Array result;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    const auto operand = [&](int i) { return operands[i].load<float>(walk.offset(position, operands[i].steps)); };
    result.store(walk.offset(position, result.steps), formula.evaluate(operand));
  }
};

enum class Scalar : uint8_t {
  kCast,
  kAbs,
  kNeg,
  kSign,
  kTan,
  kIsNaN,
  kNot,
  kAdd,
  kSub,
  kMul,
  kMin,
  kMax,
  kEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kAnd,
  kOr,
  kXor,
  kWhere,
};

/// One operator on any types, computed as double or as int64_t.
template <class T>
struct Typed {
  Walk walk;
  Scalar operation = Scalar::kCast;
  std::array<Array, 3> operands;
  Array result;

  FERRULE_ON_ANY_DEVICE T apply(T x, T y, T z) const {
    // Integers wrap around.
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto a = static_cast<Wrapping>(x);
    const auto b = static_cast<Wrapping>(y);
    switch (operation) {
      case Scalar::kCast: break;
      case Scalar::kAbs: return static_cast<T>(x <= 0 ? Wrapping{0} - a : a);
      case Scalar::kNeg: return static_cast<T>(-a);
      case Scalar::kSign: return x > 0 ? 1 : x < 0 ? -1 : x;
      case Scalar::kTan: return static_cast<T>(tan(static_cast<double>(x)));
      case Scalar::kIsNaN: return is_nan(x);
      case Scalar::kNot: return x == 0;
      case Scalar::kAdd: return static_cast<T>(a + b);
      case Scalar::kSub: return static_cast<T>(a - b);
      case Scalar::kMul: return static_cast<T>(a * b);
      case Scalar::kMin: return smaller(x, y);
      case Scalar::kMax: return larger(x, y);
      case Scalar::kEqual: return x == y;
      case Scalar::kLess: return x < y;
      case Scalar::kLessOrEqual: return x <= y;
      case Scalar::kGreater: return x > y;
      case Scalar::kGreaterOrEqual: return x >= y;
      case Scalar::kAnd: return x != 0 && y != 0;
      case Scalar::kOr: return x != 0 || y != 0;
      case Scalar::kXor: return (x != 0) != (y != 0);
      case Scalar::kWhere: return x != 0 ? y : z;
    }
    return x;
  }

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    const auto value = [&](const Array& array) {
      return array.data ? array.load<T>(walk.offset(position, array.steps)) : T{0};
    };
    result.store(walk.offset(position, result.steps),
                 apply(value(operands[0]), value(operands[1]), value(operands[2])));
  }
};

struct Optimize {
  OptimizerStep step;

  template <class T>
  FERRULE_ON_ANY_DEVICE void step_as(int64_t index) const {
    using Rule = OptimizerStep::Rule;
    auto* const parameter = static_cast<T*>(step.parameter);
    const auto* const gradient = static_cast<const T*>(step.gradient);
    auto* const mean = static_cast<T*>(step.mean);
    auto* const squares = static_cast<T*>(step.squares);
    switch (step.rule) {
      case Rule::kPlain: return step_element<T, Rule::kPlain>(step, parameter, gradient, mean, squares, index);
      case Rule::kMomentum: return step_element<T, Rule::kMomentum>(step, parameter, gradient, mean, squares, index);
      case Rule::kAdagrad: return step_element<T, Rule::kAdagrad>(step, parameter, gradient, mean, squares, index);
      case Rule::kAdam: return step_element<T, Rule::kAdam>(step, parameter, gradient, mean, squares, index);
    }
  }

  FERRULE_ON_ANY_DEVICE int64_t count() const { return step.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    step.is_double ? step_as<double>(index) : step_as<float>(index);
  }
};

}  // namespace ferrule::cuda
