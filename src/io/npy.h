// NumPy's files: .npy for one array and .npz for several.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Takes numbers, bools and fixed-width strings, in either byte order and either order of axes.
Tensor parse_npy(std::string_view bytes);
NamedTensors parse_npz(std::string_view bytes);

/// The narrow types that NumPy lacks are written as float32, int8 or uint8, which hold them exactly.
std::string format_npy(const Tensor& tensor);
std::string format_npz(const NamedTensors& tensors);

}  // namespace ferrule
