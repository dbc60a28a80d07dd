#include <algorithm>
#include <optional>

#include "core/cpu_info.h"
#include "ferrule/version.h"
#include "ops/inference.h"
#include "ops/interpreter.h"
#include "ops/registry.h"
#include "runtime/engine_internals.h"

namespace ferrule {

std::string_view cpu_instruction_set() { return to_string(selected_isa()); }

struct Engine::Impl {
  Model model;
  Threads threads;
};

Engine EngineInternals::compile(Model model, const Options& options) {
  require_supported_operators(model.graph);
  infer_shapes(model.graph);
  return Engine(std::make_shared<Engine::Impl>(Engine::Impl{std::move(model), Threads(options.threads)}));
}

const std::vector<ValueSpec>& Engine::inputs() const { return impl_->model.inputs; }
const std::vector<ValueSpec>& Engine::overridable_initializers() const { return impl_->model.overridable_initializers; }
const std::vector<ValueSpec>& Engine::outputs() const { return impl_->model.outputs; }
const ModelMetadata& Engine::metadata() const { return impl_->model.metadata; }

struct ExecutionContext::Impl {
  std::shared_ptr<const Engine::Impl> engine;
  std::map<std::string, Value, std::less<>> inputs{};
  std::vector<Value> outputs{};
};

ExecutionContext::ExecutionContext(const Engine& engine) : impl_(new Impl{engine.impl_}) {}
ExecutionContext::ExecutionContext(ExecutionContext&&) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&&) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::set_input(std::string_view name, const Value& value) {
  impl_->inputs[std::string(name)] = value;
}
void ExecutionContext::bind_output(std::string_view, Tensor) { fail(ErrorCode::kUnsupported, "cannot bind outputs"); }
void ExecutionContext::select_outputs(std::span<const std::string> names) {
  for (const std::string& name : names) {
    const auto& specs = impl_->engine->model.outputs;
    check(std::ranges::find(specs, name, &ValueSpec::name) != specs.end(), "the model has no output '{}'", name);
  }
}
void ExecutionContext::reset() { *impl_ = {impl_->engine}; }

void ExecutionContext::run() {
  const Model& model = impl_->engine->model;
  std::vector<Value> inputs;
  for (const ValueSpec& spec : model.inputs) {
    check(spec.is_optional || impl_->inputs.contains(spec.name), "input '{}' is missing", spec.name);
    inputs.push_back(impl_->inputs[spec.name]);
  }
  for (size_t i = 0; i < model.defaults.size(); ++i) {
    const auto given = impl_->inputs.find(model.overridable_initializers[i].name);
    inputs.push_back(given == impl_->inputs.end() ? model.defaults[i]->load() : given->second);
  }
  impl_->outputs = Interpreter(impl_->engine->threads).run(model.graph, std::move(inputs));
}

const Value& ExecutionContext::output(std::string_view name) const {
  const auto& specs = impl_->engine->model.outputs;
  return impl_->outputs.at(std::ranges::find(specs, name, &ValueSpec::name) - specs.begin());
}

}  // namespace ferrule
