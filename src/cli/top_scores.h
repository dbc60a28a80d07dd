#pragma once

#include <filesystem>

#include "ferrule/session.h"

namespace ferrule::cli {

/// Prints the best classes of each row of the first output that holds scores. `labels`, unless empty, names them.
void print_top_scores(const NamedValues& outputs, int64_t count, const std::filesystem::path& labels,
                      const std::string& encoding, bool as_json);

}  // namespace ferrule::cli
