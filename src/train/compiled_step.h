#pragma once

#include <list>

#include "eager/eager_plan.h"
#include "train/step_trace.h"

namespace ferrule::train {

/// A function that is traced once for each layout of its arguments, and then runs as one plan. One thread at a time
/// may use it.
class CompiledStep {
 public:
  CompiledStep() = default;
  CompiledStep(const CompiledStep&) = delete;
  CompiledStep& operator=(const CompiledStep&) = delete;

  /// The results have no history. Throws kUnsupported, having changed nothing, if a graph cannot follow the function.
  /// It is called only to be traced.
  Tensors run(const TensorFunction& function, const Tensors& arguments);

 private:
  struct Variant {
    Variant(std::string key, TracedStep traced, const Tensors& arguments);

    std::string key;
    TracedStep step;
    EagerPlan plan;
  };

  std::list<Variant> variants_;  // The latest first.
};

}  // namespace ferrule::train
