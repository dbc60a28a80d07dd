// One step of an optimizer on one element, for any device.
#pragma once

#include <cstdint>

#include "core/any_device.h"

namespace ferrule {

struct OptimizerStep {
  enum class Rule : uint8_t { kPlain, kMomentum, kAdagrad, kAdam };

  Rule rule = Rule::kPlain;
  bool is_double = false;
  int64_t count = 0;
  void* parameter = nullptr;
  const void* gradient = nullptr;
  void* mean = nullptr;     ///< Of the gradients, for kMomentum and kAdam.
  void* squares = nullptr;  ///< For kAdagrad and kAdam.

  double rate = 0;
  double decay = 0;      ///< This much of the parameter is added to the gradient,
  double shrinking = 1;  ///< and the parameter is multiplied by this before it moves.
  double beta1 = 0;
  double mean_added = 1;
  double look_ahead =
      0;  ///< Nesterov's: the direction is the gradient and this much of the mean. 0 takes the mean alone.
  double beta2 = 1;
  double squares_added = 1;
  double root_factor = 1;
  double epsilon = 0;
};

template <class T, OptimizerStep::Rule kRule>
FERRULE_ON_ANY_DEVICE void step_element(const OptimizerStep& step, T* parameter, const T* gradient, T* mean, T* squares,
                                        int64_t i) {
  using Rule = OptimizerStep::Rule;
  // Averages of gradients that stay 0 would end as subnormal numbers, on which processors are many times slower.
  constexpr T kNegligible = sizeof(T) == 4 ? 1e-36 : 1e-300;
  const T slope = gradient[i] + T(step.decay) * parameter[i];
  T direction = slope;
  if constexpr (kRule == Rule::kMomentum || kRule == Rule::kAdam) {
    direction = T(step.beta1) * mean[i] + T(step.mean_added) * slope;
    mean[i] = direction = ((direction < kNegligible) & (direction > -kNegligible)) ? 0 : direction;
    if (kRule == Rule::kMomentum && step.look_ahead != 0) direction = slope + T(step.look_ahead) * direction;
  }
  if constexpr (kRule == Rule::kAdagrad || kRule == Rule::kAdam) {
    T sum = T(step.beta2) * squares[i] + T(step.squares_added) * slope * slope;
    squares[i] = sum < kNegligible ? 0 : sum;
    if constexpr (sizeof(T) == 4) {
      sum = __builtin_sqrtf(sum);
    } else {
      sum = __builtin_sqrt(sum);
    }
    direction /= sum * T(step.root_factor) + T(step.epsilon);
  }
  parameter[i] = T(step.shrinking) * parameter[i] - T(step.rate) * direction;
}

}  // namespace ferrule
