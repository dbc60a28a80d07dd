#pragma once

#include <string>

#include "graph/model.h"

namespace ferrule::cli {

/// A drawing in Graphviz's language. Constants are written inside the nodes that read them.
std::string to_dot(const Model& model);

}  // namespace ferrule::cli
