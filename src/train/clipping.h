#pragma once

#include "ferrule/autograd.h"

namespace ferrule::optim {

/// As `clip_grad_norm`, but the old norm is a tensor, so that a compiled step can follow it.
Tensor clip_to_norm(const Tensors& parameters, double max_norm);

}  // namespace ferrule::optim
