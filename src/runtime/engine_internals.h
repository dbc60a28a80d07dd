#pragma once

#include "ferrule/engine.h"
#include "graph/model.h"

namespace ferrule {

/// What the library, but not its users, may do with an Engine.
struct EngineInternals {
  static Engine compile(Model model, const Options& options);
};

}  // namespace ferrule
