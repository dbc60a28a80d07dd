#include "train/clipping.h"

#include "ferrule/optim.h"
#include "train/dispatch.h"
#include "train/step_trace.h"

namespace ferrule::optim {

using train::is_defined;

Tensor clip_to_norm(const Tensors& parameters, double max_norm) {
  constexpr double kAgainstZero = 1e-6;
  check(max_norm >= 0, "max_norm is {}, but must be 0 or more", max_norm);
  const NoGrad no_grad;
  Tensor squares = Tensor::scalar(0.0);
  for (const Tensor& parameter : parameters) {
    if (is_defined(parameter.grad()))
      squares = squares + train::op("ReduceSumSquare", {parameter.grad()}, {{"keepdims", 0}}).to(Device());
  }
  Tensor norm = sqrt(squares);
  const Tensor factor = max_norm / (norm + kAgainstZero);
  if (!train::StepTrace::active() && !(factor.item() < 1)) return norm;
  const Tensor bounded = where(factor < 1, factor, 1);
  for (const Tensor& parameter : parameters) {
    if (is_defined(parameter.grad())) parameter.set_grad(parameter.grad() * cast(bounded, parameter.type()));
  }
  return norm;
}

double clip_grad_norm(const Tensors& parameters, double max_norm) { return clip_to_norm(parameters, max_norm).item(); }

void clip_grad_value(const Tensors& parameters, double limit) {
  check(limit >= 0, "the limit is {}, but must be 0 or more", limit);
  const NoGrad no_grad;
  for (const Tensor& parameter : parameters) {
    if (is_defined(parameter.grad())) parameter.set_grad(clip(parameter.grad(), -limit, limit));
  }
}

}  // namespace ferrule::optim
