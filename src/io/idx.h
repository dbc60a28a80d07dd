// The IDX format, in which MNIST and its kin come.
#pragma once

#include <string_view>

#include "ferrule/tensor.h"

namespace ferrule {

Tensor parse_idx(std::string_view bytes);

}  // namespace ferrule
