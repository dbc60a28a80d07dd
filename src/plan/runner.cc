#include "plan/runner.h"

#include <algorithm>

#include "core/float_mode.h"
#include "core/map_tensors.h"
#include "core/scope_exit.h"
#include "core/tensor_internals.h"
#include "ops/op_def.h"

namespace ferrule {
namespace {

// Each selection of outputs has stages and plans of its own.
constexpr size_t kMostSelections = 16;

// Whether nothing reads the elements of a cache but the TensorScatter that makes `result` of it, perhaps after a Pad.
bool is_updated_in_place(const Edge* cache, const Edge* result) {
  const Node* reader = result->producer();
  if (!reader || !reader->is("TensorScatter") || !reader->device.is_cpu()) return false;
  if (const Node* const pad = reader->input(0)->producer(); pad && pad->is("Pad") && pad->output()->sole_consumer())
    reader = pad;
  const auto reads_elements = [](const Node* node) { return !node->def->has(kReadsOnlyShapes); };
  return reader->input(0) == cache && !cache->is_graph_output() &&
         std::ranges::count_if(cache->consumers(), reads_elements) == 1;
}

// A bound tensor that is also an input, as recurrent state often is, must not be written before the run has ended.
bool is_written_directly(const Graph& graph, const Request& request, size_t position) {
  const Request::Binding& binding = request.bindings[position];
  if (!request.selected[position] || !binding.exists() || binding.is_loose) return false;
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (!shares_memory(request.inputs[i], binding.tensor)) continue;
    if (!is_updated_in_place(graph.inputs()[i], graph.outputs()[position])) return false;
    const Tensor& cache = request.inputs[i].tensor();
    if (cache.data() != binding.tensor.data() || cache.shape() != binding.tensor.shape()) return false;
  }
  return true;
}

}  // namespace

void Request::require_inputs(const CompiledModel& model) const {
  std::vector<ValueSpec> missing;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (inputs[i].is_none() && !model.inputs[i].is_optional) missing.push_back(model.inputs[i]);
  }
  if (!missing.empty()) fail(ErrorCode::kInvalidArgument, "inputs are missing: {}", names_of(missing));
}

bool shares_memory(const Value& value, const Tensor& tensor) {
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(), [&](const Value& item) { return shares_memory(item, tensor); });
  }
  if (!value.is_tensor() || value.tensor().device() != tensor.device()) return false;
  const auto a = reinterpret_cast<uintptr_t>(value.tensor().data());
  const auto b = reinterpret_cast<uintptr_t>(tensor.data());
  return a < b + tensor.byte_size() && b < a + value.tensor().byte_size();
}

Runner::Runner(std::shared_ptr<const CompiledModel> model)
    : model_(std::move(model)),
      executor_(*model_),
      wishes_(model_->outputs.size()),
      results_(wishes_.size()),
      written_directly_(results_.size()) {
  model_->plans->add(*this);
}

Runner::~Runner() { model_->plans->remove(*this); }

void Runner::drop_plans_if_idle() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || executor_.is_in_flight()) return;
  states_.clear();
  executor_.trim();
}

void Runner::run(const Request& request, const RunOptions& options, const Stream* stream) {
  const std::scoped_lock lock(mutex_);
  std::unique_lock<std::recursive_mutex> turn;
  if (model_->compute_stream) turn = std::unique_lock(Queue::of(*model_->compute_stream)->turn);
  const FloatMode callers_mode = FloatMode::current();
  const FloatModeScope float_mode(model_->denormal_as_zero ? callers_mode.with_denormals_as_zero() : callers_mode);
  const ScopeExit rest(
      [&, after_a_pause = model_->threads.begin_request()] { model_->threads.end_request(after_a_pause); });
  std::ranges::fill(results_, std::nullopt);
  try {
    executor_.begin_run(options, stream);
    request.require_inputs(*model_);
    compute(request);
    detach_results(request);
    send_to_destinations(request);
    fill_bindings(request);
    executor_.end_run();
  } catch (...) {
    std::ranges::fill(results_, std::nullopt);
    executor_.end_run();
    throw;
  }
}

std::optional<Value> Runner::result(size_t position) const {
  const std::scoped_lock lock(mutex_);
  return results_[position];
}

void Runner::forget_results() {
  const std::scoped_lock lock(mutex_);
  std::ranges::fill(results_, std::nullopt);
}

ProgramState& Runner::state_for(const Request& request) {
  const bool has_accelerator = model_->graph->backends().size() > 1;
  for (size_t i = 0; i < wishes_.size(); ++i) {
    const Request::Binding& binding = request.bindings[i];
    const bool is_for_host =
        has_accelerator && (binding.exists() ? binding.tensor.device() : request.destinations[i]) == Device();
    wishes_[i] = !request.selected[i] ? Wish::kNothing : is_for_host ? Wish::kOnHost : Wish::kAnywhere;
  }
  if (const auto found = states_.find(wishes_); found != states_.end()) return found->second;
  if (states_.size() == kMostSelections) states_.clear();
  std::vector<SlotId> wanted;
  std::vector<SlotId> on_host;
  for (size_t i = 0; i < wishes_.size(); ++i) {
    if (wishes_[i] != Wish::kNothing) wanted.push_back(output_slot(i));
    if (wishes_[i] == Wish::kOnHost) on_host.push_back(output_slot(i));
  }
  return states_.try_emplace(wishes_, *model_->plans, model_->graph->main(), wanted, on_host).first->second;
}

void Runner::compute(const Request& request) {
  ProgramState& state = state_for(request);
  const ScopeExit clear([&] { state.clear(); });
  for (size_t i = 0; i < request.bindings.size(); ++i) {
    written_directly_[i] = is_written_directly(model_->graph->graph(), request, i);
    if (written_directly_[i]) state.offer_memory(output_slot(i), request.bindings[i].tensor);
  }
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    state.set_input(i, request.inputs[i].is_none() ? model_->defaults[i] : request.inputs[i]);
  }
  executor_.run(state);
  for (size_t i = 0; i < results_.size(); ++i) {
    if (request.selected[i]) results_[i] = state.result(output_slot(i));
  }
}

// Gives the caller results that share memory with no input, no weight and no other result.
void Runner::detach_results(const Request& request) {
  for (size_t i = 0; i < results_.size(); ++i) {
    std::optional<Value>& result = results_[i];
    if (!result || (result->is_tensor() && TensorInternals::is_sole_owner(result->tensor()))) continue;
    const Node* const producer = model_->graph->graph().outputs()[i]->producer();
    if (producer && producer->def->has(kOwnsResults)) continue;
    if (written_directly_[i] && shares_memory(*result, request.bindings[i].tensor)) continue;
    if (!result->is_tensor() || result->tensor().device().is_cpu()) {
      result = map_tensors(*result, [](const Tensor& tensor) { return tensor.clone(); });
    } else if (!request.bindings[i].exists() && request.destinations[i]) {
      result = executor_.copied_to(*request.destinations[i], result->tensor());
    } else if (!request.bindings[i].exists() || std::ranges::any_of(request.inputs, [&](const Value& input) {
                 return shares_memory(input, result->tensor());
               })) {
      result = executor_.on_host(*result);
    }
  }
}

void Runner::send_to_destinations(const Request& request) {
  for (size_t i = 0; i < results_.size(); ++i) {
    std::optional<Value>& result = results_[i];
    const std::optional<Device>& device = request.destinations[i];
    if (!device || request.bindings[i].exists() || !result || !result->is_tensor()) continue;
    const Tensor& made = result->tensor();
    if (made.device() != *device && made.type() != DataType::kString) result = executor_.copied_to(*device, made);
  }
}

void Runner::fill_bindings(const Request& request) {
  for (size_t i = 0; i < results_.size(); ++i) {
    const Request::Binding& binding = request.bindings[i];
    std::optional<Value>& result = results_[i];
    if (!result || !binding.exists()) continue;
    Tensor target = binding.tensor;
    if (binding.is_loose) {
      const Tensor& made = result->tensor();
      if (made.byte_size() > target.byte_size()) {
        fail(ErrorCode::kInvalidArgument, "output '{}' is {}, which takes {} bytes, but its buffer has only {}",
             model_->outputs[i].name, ValueInfo::of(made), made.byte_size(), target.byte_size());
      }
      target = Tensor::borrow_on(target.device(), made.type(), made.shape(), target.mutable_data(),
                                 std::make_shared<Tensor>(target));
    } else if (!result->is_tensor() || result->tensor().type() != target.type() ||
               result->tensor().shape() != target.shape()) {
      fail(ErrorCode::kInvalidArgument, "output '{}' is {}, but the tensor bound to it is {}", model_->outputs[i].name,
           ValueInfo::of(*result), ValueInfo::of(target));
    }
    executor_.copy(result->tensor(), target);
    result = target;
  }
}

}  // namespace ferrule
