#pragma once

#include <stdexcept>

#include "core/check.h"

namespace ferrule {

/// Why the texts of a model cannot share steps. It never leaves `rewrite_for_paging`.
struct Obstacle : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
void need(bool condition, std::string_view why_not, const Arguments&... arguments) {
  if (!condition) throw Obstacle(format_text(why_not, arguments...));
}

}  // namespace ferrule
