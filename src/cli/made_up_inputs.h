#pragma once

#include "cli/inputs.h"

namespace ferrule::cli {

/// The inputs in files, and made-up ones for the rest. Each of `dimensions` is NAME=SIZE; the others are 1.
NamedValues complete_inputs(const Engine& engine, const InputOptions& options,
                            const std::vector<std::string>& dimensions);

}  // namespace ferrule::cli
