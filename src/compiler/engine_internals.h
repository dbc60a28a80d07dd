#pragma once

#include "core/os/cpu_info.h"
#include "cpu/common/simd_kernels.h"
#include "ferrule/engine.h"
#include "graph/model.h"
#include "passes/optimize.h"
#include "plan/compiled_model.h"

namespace ferrule {

/// Packed weights from an earlier compilation, and the tag of that.
struct WeightCache {
  std::string tag;
  /// Called only if the tag fits.
  std::function<cpu::PackedTable()> open;
};

/// Where such a cache has the algorithms that accelerators have found fastest.
inline cpu::PackedTable::Key tuned_choices_key() { return {0, "tuned choices"}; }

struct CompileOptions {
  Isa isa = selected_isa();
  std::optional<WeightCache> cache{};
  Progress progress{};
  size_t plan_cache_bytes = PlanCache::kUsualCapacity;
  /// The model's own precisions hold, whatever the options and the environment say.
  bool keeps_precisions = false;
  /// In place of those of the instruction set, as to emulate AMX.
  const cpu::SimdKernels* kernels = nullptr;
  /// These two are as in AcceleratorOptions.
  bool tunes = false;
  bool uses_libraries = true;
};

/// Adds the extra outputs, fixes sizes and resolves the custom operators.
void adapt_model(Model& model, const Options& options);
/// Does that, and optimizes.
void prepare_model(Model& model, const Options& options, Target target = Target::kPortable);

/// What the library, but not its users, may do with an Engine.
struct EngineInternals {
  static Engine compile(Model model, const Options& options, const CompileOptions& how = {});
  static const std::shared_ptr<const CompiledModel>& model_of(const Engine& engine) { return engine.model_; }
};

}  // namespace ferrule
