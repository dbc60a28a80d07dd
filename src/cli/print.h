#pragma once

#include <cstdio>

#include "core/format.h"

namespace ferrule::cli {

/// Writes a formatted line to standard output.
template <class... Args>
void print_line(std::string_view pattern, const Args&... args) {
  const std::string line = format_text(pattern, args...) + '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

inline double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace ferrule::cli
