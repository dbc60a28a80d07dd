// Denormal floats, on which some processors are a hundred times slower, as a cause that a profile points at.
#pragma once

#include "cli/commands.h"
#include "io/json.h"

namespace ferrule::cli {

/// The model's weights that hold denormals, and how much faster `context` runs without any. Null if there is nothing to
/// tell.
Json find_denormals(const CommonOptions& common, ExecutionContext& context);
void print_denormals(const Json& found);

}  // namespace ferrule::cli
