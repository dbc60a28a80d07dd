#include <algorithm>
#include <cstring>

#include "core/scope_exit.h"
#include "core/tensor_internals.h"
#include "runtime/engine_impl.h"
#include "runtime/engine_internals.h"
#include "runtime/executor.h"
#include "runtime/input_check.h"

namespace ferrule {
namespace {

// Each selection of outputs has stages and plans of its own.
constexpr size_t kMostSelections = 16;

std::string names_of(const std::vector<ValueSpec>& specs) {
  return join(specs, ", ", [](const ValueSpec& spec) { return "'" + spec.name + "'"; });
}

bool shares_memory(const Value& value, const Tensor& tensor) {
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(), [&](const Value& item) { return shares_memory(item, tensor); });
  }
  if (!value.is_tensor()) return false;
  const auto a = reinterpret_cast<uintptr_t>(value.tensor().data());
  const auto b = reinterpret_cast<uintptr_t>(tensor.data());
  return a < b + tensor.byte_size() && b < a + value.tensor().byte_size();
}

Value deep_copy(const Value& value) {
  if (value.is_tensor()) return value.tensor().clone();
  if (value.is_map()) return Value::map(value.map_keys().clone(), value.map_values().clone());
  if (value.is_none()) return value;
  std::vector<Value> items(value.items().size());
  std::ranges::transform(value.items(), items.begin(), deep_copy);
  return Value::sequence(std::move(items));
}

}  // namespace

struct ExecutionContext::Impl {
  explicit Impl(std::shared_ptr<const Engine::Impl> shared)
      : engine(std::move(shared)),
        executor(*engine->graph, engine->threads),
        inputs(engine->defaults.size()),
        bindings(engine->outputs.size()),
        results(engine->outputs.size()),
        selected(engine->outputs.size(), true) {}

  size_t output_position(std::string_view name) const {
    const auto found = engine->output_positions.find(name);
    if (found != engine->output_positions.end()) return found->second;
    fail(ErrorCode::kInvalidArgument, "the model has no output '{}'; its outputs are {}", name,
         names_of(engine->outputs));
  }

  SlotId output_slot(size_t position) const { return engine->graph->main().outputs[position]; }

  Activation& activation() {
    if (const auto found = activations.find(selected); found != activations.end()) return found->second;
    if (activations.size() == kMostSelections) activations.clear();
    std::vector<SlotId> wanted;
    for (size_t i = 0; i < selected.size(); ++i) {
      if (selected[i]) wanted.push_back(output_slot(i));
    }
    return activations.try_emplace(selected, engine->graph->main(), wanted).first->second;
  }

  void require_inputs() const {
    std::vector<ValueSpec> missing;
    for (size_t i = 0; i < engine->inputs.size(); ++i) {
      if (inputs[i].is_none() && !engine->inputs[i].is_optional) missing.push_back(engine->inputs[i]);
    }
    if (!missing.empty()) fail(ErrorCode::kInvalidArgument, "inputs are missing: {}", names_of(missing));
  }

  // A bound tensor that is also an input, as recurrent state often is, must not be written before the run has ended.
  bool is_written_directly(size_t position) const {
    return selected[position] && bindings[position].is_tensor() &&
           std::ranges::none_of(inputs,
                                [&](const Value& input) { return shares_memory(input, bindings[position].tensor()); });
  }

  void compute() {
    Activation& state = activation();
    const ScopeExit clear([&] { state.clear(); });
    for (size_t i = 0; i < bindings.size(); ++i) {
      if (is_written_directly(i)) state.offer_memory(output_slot(i), bindings[i].tensor());
    }
    for (size_t i = 0; i < inputs.size(); ++i)
      state.set_input(i, inputs[i].is_none() ? engine->defaults[i] : inputs[i]);
    executor.run(state);
    for (size_t i = 0; i < results.size(); ++i) {
      if (selected[i]) results[i] = state.result(output_slot(i));
    }
  }

  // Gives the caller results that share memory with no input, no weight and no other result.
  void detach_results() {
    for (size_t i = 0; i < results.size(); ++i) {
      Value& result = results[i];
      if (result.is_tensor() && TensorInternals::is_sole_owner(result.tensor())) continue;
      if (is_written_directly(i) && shares_memory(result, bindings[i].tensor())) continue;
      result = deep_copy(result);
    }
  }

  void fill_bindings() {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!selected[i] || bindings[i].is_none()) continue;
      Tensor& target = bindings[i].tensor();
      const Value& result = results[i];
      if (!result.is_tensor() || result.tensor().type() != target.type() || result.tensor().shape() != target.shape()) {
        fail(ErrorCode::kInvalidArgument, "output '{}' is {}, but the tensor bound to it is {}",
             engine->outputs[i].name, ValueInfo::of(result), ValueInfo::of(target));
      }
      if (target.size() > 0 && result.tensor().data() != target.data()) {
        std::memcpy(target.mutable_data(), result.tensor().data(), target.byte_size());
      }
      results[i] = target;
    }
  }

  void forget_results() {
    has_results = false;
    std::ranges::fill(results, Value());
  }

  std::shared_ptr<const Engine::Impl> engine;
  Executor executor;
  std::vector<Value> inputs;
  std::vector<Value> bindings;
  std::vector<Value> results;
  std::vector<bool> selected;
  bool has_results = false;
  std::map<std::vector<bool>, Activation> activations;
};

ExecutionContext::ExecutionContext(const Engine& engine) : impl_(std::make_unique<Impl>(engine.impl_)) {}
ExecutionContext::ExecutionContext(ExecutionContext&&) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&&) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::set_input(std::string_view name, const Value& value) {
  const Engine::Impl& engine = *impl_->engine;
  const auto found = engine.input_positions.find(name);
  if (found == engine.input_positions.end()) {
    fail(ErrorCode::kInvalidArgument, "the model has no input '{}'; its inputs are {}", name, names_of(engine.inputs));
  }
  impl_->inputs[found->second] = checked_input(engine.input_spec(found->second), value);
}

void ExecutionContext::bind_output(std::string_view name, Tensor tensor) {
  const size_t position = impl_->output_position(name);
  check(tensor.type() != DataType::kUndefined && tensor.type() != DataType::kString && tensor.is_contiguous(),
        "output '{}' can be bound only to a contiguous tensor of numbers", name);
  for (size_t other = 0; other < impl_->bindings.size(); ++other) {
    check(other == position || !shares_memory(impl_->bindings[other], tensor),
          "outputs '{}' and '{}' cannot be bound to the same memory", impl_->engine->outputs[other].name, name);
  }
  impl_->bindings[position] = std::move(tensor);
}

void ExecutionContext::select_outputs(std::span<const std::string> names) {
  SmallVector<size_t, 32> positions;
  for (const std::string& name : names) positions.push_back(impl_->output_position(name));
  impl_->forget_results();
  impl_->selected.assign(impl_->selected.size(), names.empty());
  for (const size_t position : positions) impl_->selected[position] = true;
}

void ExecutionContext::reset() {
  std::ranges::fill(impl_->inputs, Value());
  std::ranges::fill(impl_->bindings, Value());
  select_outputs({});
}

void ExecutionContext::run() {
  impl_->forget_results();
  impl_->require_inputs();
  impl_->compute();
  impl_->detach_results();
  impl_->fill_bindings();
  impl_->has_results = true;
}

const Value& ExecutionContext::output(std::string_view name) const {
  const size_t position = impl_->output_position(name);
  check(impl_->selected[position], "output '{}' is not among the selected ones", name);
  check(impl_->has_results, "output '{}' has no value, because no run has succeeded", name);
  return impl_->results[position];
}

Trace EngineInternals::trace(ExecutionContext& context) {
  Trace trace;
  Executor& executor = context.impl_->executor;
  executor.trace = &trace;
  const ScopeExit stop([&] { executor.trace = nullptr; });
  context.run();
  return trace;
}

}  // namespace ferrule
