#include "cpu/cpu_backend.h"
#include "ferrule/version.h"
#include "ops/registry.h"
#include "passes/optimize.h"
#include "runtime/engine_impl.h"
#include "runtime/engine_internals.h"

namespace ferrule {

std::string_view cpu_instruction_set() { return to_string(selected_isa()); }

Engine EngineInternals::compile(Model model, const Options& options, Isa isa) {
  auto engine = std::make_shared<Engine::Impl>();
  engine->threads = Threads(options.threads);
  require_supported_operators(model.graph);
  try {
    optimize(model.graph, options.optimization);
  } catch (const Error& error) {
    // No caller has given any data yet, so an operand that does not fit is the model's fault.
    throw error.code() == ErrorCode::kInvalidArgument ? Error(ErrorCode::kInvalidModel, error.what()) : error;
  }
  if (options.logger.threshold == Severity::kVerbose) {
    options.logger.log(Severity::kVerbose, format_text("the graph to run on {}: {}", isa, model.graph));
  }
  std::unique_ptr<Backend> backend = make_cpu_backend({.isa = isa,
                                                       .allow_winograd = options.optimization == Optimization::kAll,
                                                       .weight_bytes = constant_bytes(model.graph)});
  engine->graph = std::make_unique<CompiledGraph>(std::move(model.graph), std::move(backend), engine->threads);

  engine->defaults.resize(model.inputs.size());
  for (const ConstantPtr& constant : model.defaults) engine->defaults.emplace_back(constant->load(engine->threads));
  engine->inputs = std::move(model.inputs);
  engine->overridable_initializers = std::move(model.overridable_initializers);
  engine->outputs = std::move(model.outputs);
  engine->metadata = std::move(model.metadata);
  for (size_t i = 0; i < engine->defaults.size(); ++i) engine->input_positions.emplace(engine->input_spec(i).name, i);
  for (size_t i = 0; i < engine->outputs.size(); ++i) engine->output_positions.emplace(engine->outputs[i].name, i);
  return Engine(std::move(engine));
}

const std::vector<ValueSpec>& Engine::inputs() const { return impl_->inputs; }
const std::vector<ValueSpec>& Engine::overridable_initializers() const { return impl_->overridable_initializers; }
const std::vector<ValueSpec>& Engine::outputs() const { return impl_->outputs; }
const ModelMetadata& Engine::metadata() const { return impl_->metadata; }

}  // namespace ferrule
