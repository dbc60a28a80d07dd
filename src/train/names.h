#pragma once

#include "ferrule/session.h"

namespace ferrule::train {

/// The tensors whose names match a pattern, in which * stands for any text. Throws, with some names, if there is none.
NamedTensors matching(const NamedTensors& tensors, std::string_view pattern);

/// Some of the names, for a message.
std::string list_names(const std::vector<std::string>& names);

}  // namespace ferrule::train
