#pragma once

#include <stdexcept>

#include "core/check.h"

namespace ferrule {

/// Why a graph lacks some property. It never leaves the analysis that throws it.
struct Obstacle : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
void need(bool condition, std::string_view why_not, const Arguments&... arguments) {
  if (!condition) throw Obstacle(format_text(why_not, arguments...));
}

}  // namespace ferrule
