// Standard output. Names come from models and files, so all that is printed goes through `printable`.
#pragma once

#include <cstdio>

#include "core/format.h"
#include "core/printable.h"
#include "io/json.h"

namespace ferrule::cli {

/// For text whose line breaks are its own.
inline void print_lines(std::string_view text) { std::puts(printable_lines(text).c_str()); }

template <class... Args>
void print_line(std::string_view pattern, const Args&... args) {
  std::puts(printable(format_text(pattern, args...)).c_str());
}

/// What `printable` changes in JSON, it changes into JSON's own escapes.
inline void print_json(const Json& json) { print_line("{}", format_json(json)); }

inline double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace ferrule::cli
