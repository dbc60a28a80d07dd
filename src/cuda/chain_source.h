// An elementwise chain as CUDA source. Only its operators, its types and its rank are in that. Sizes, strides and
// constants are arguments, so that a model compiles few kernels, and new shapes seldom need another.
#pragma once

#include <string>

#include "cuda/kernels/elementwise.h"

namespace ferrule::cuda {

/// It defines the struct `Chain`, as `run_chain` takes it, and for a GPU the kernel `chain`.
std::string chain_source(const Pointwise& kernel);
ChainArguments chain_arguments(const Pointwise& kernel);

}  // namespace ferrule::cuda
