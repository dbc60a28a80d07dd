// Kernels that make each element from those that broadcast to it.
#pragma once

#include "core/optimizer_step.h"
#include "cuda/kernels/block.h"

namespace ferrule::cuda {

/// A chain of float operators.
struct Formula {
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
};

/// Interprets a formula that NVRTC has not compiled. All threads take the same branches. The values of the terms are in
/// shared memory, since registers cannot be indexed.
struct Pointwise {
  static constexpr int kLanes = kManyLanes;

  Walk walk;
  Formula formula;
  std::array<Array, kMaxOperands> operands;
  Array result;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return (walk.count + kLanes - 1) / kLanes; }
  int64_t scratch_bytes() const { return int64_t{formula.length} * kLanes * int64_t{sizeof(float)}; }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    block.for_each(smaller<int64_t>(kLanes, walk.count - row * kLanes), [&](int64_t lane) {
      const Steps position = walk.position(row * kLanes + lane);
      const auto value = [&](int64_t term) -> float& {
        return reinterpret_cast<float*>(block.scratch())[term * kLanes + lane];
      };
      for (int i = 0; i < formula.length; ++i) {
        const auto& [kind, opcode, arguments, alpha, beta] = formula.terms[i];
        if (kind == Formula::Term::Kind::kOperand) {
          const Array& operand = operands[arguments[0]];
          value(i) = operand.load<float>(walk.offset(position, operand.steps));
        } else if (kind == Formula::Term::Kind::kConstant) {
          value(i) = alpha;
        } else {
          value(i) = apply(opcode, value(arguments[0]), value(arguments[1]), value(arguments[2]), alpha, beta);
        }
      }
      result.set_real(walk.offset(position, result.steps), value(formula.length - 1));
    });
  }
};

enum class Scalar : uint8_t {
  kCast,
  kAbs,
  kNeg,
  kSign,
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
