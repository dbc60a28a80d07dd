#pragma once

#include "core/cpu_info.h"
#include "ferrule/engine.h"
#include "graph/model.h"
#include "runtime/trace.h"

namespace ferrule {

/// What the library, but not its users, may do with an Engine.
struct EngineInternals {
  static Engine compile(Model model, const Options& options, Isa isa = selected_isa());
  /// Runs once, and times each step.
  static Trace trace(ExecutionContext& context);
};

}  // namespace ferrule
