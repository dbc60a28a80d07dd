// Optimizers, with PyTorch's names, defaults and arithmetic.
#pragma once

#include "ferrule/autograd.h"
#include "ferrule/session.h"

namespace ferrule::optim {

/// Moves parameters against their gradients, in one pass over memory. It is a handle: copies share the state.
class FERRULE_API Optimizer {
 public:
  /// Passes over the parameters that have no gradient.
  void step();
  void zero_grad() const;

  double learning_rate() const;
  void set_learning_rate(double rate);
  /// The learning rate, and the steps and averages of each parameter. They share the optimizer's memory.
  NamedTensors state_dict() const;

 protected:
  struct Impl;

  Optimizer(const Tensors& parameters, std::shared_ptr<Impl> impl);

 private:
  std::shared_ptr<Impl> impl_;
};

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// By default 0 for Adam, which adds it to the gradient, and 0.01 for AdamW, which shrinks the parameter.
  std::optional<double> weight_decay{};
};

class FERRULE_API SGD : public Optimizer {
 public:
  explicit SGD(const Tensors& parameters, const SgdOptions& options = {});
};

class FERRULE_API Adagrad : public Optimizer {
 public:
  explicit Adagrad(const Tensors& parameters, const AdagradOptions& options = {});
};

class FERRULE_API Adam : public Optimizer {
 public:
  explicit Adam(const Tensors& parameters, const AdamOptions& options = {});
};

class FERRULE_API AdamW : public Optimizer {
 public:
  explicit AdamW(const Tensors& parameters, const AdamOptions& options = {});
};

/// Scales all gradients by one factor, so that their joint Euclidean norm is at most `max_norm`. Returns the old norm.
FERRULE_API double clip_grad_norm(const Tensors& parameters, double max_norm);
FERRULE_API void clip_grad_value(const Tensors& parameters, double limit);

}  // namespace ferrule::optim
