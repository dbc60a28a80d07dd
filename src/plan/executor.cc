#include "plan/executor.h"

#include <algorithm>
#include <utility>

#include "core/scope_exit.h"

namespace ferrule {
namespace {

// A plan with steps on another device stays with its context, for the sake of its recordings and of work in flight.
constexpr size_t kDevicePlansPerStage = 32;

}  // namespace

ProgramState::ProgramState(PlanCache& cache, const Program& program, std::span<const SlotId> wanted,
                           std::span<const SlotId> on_host)
    : program_(program),
      schedule_(cache.schedule_for(program, wanted, on_host)),
      plans_(schedule_->size()),
      values_(program.slots.size()),
      passed_(program.inputs) {
  passed_.insert(passed_.end(), wanted.begin(), wanted.end());
  for (const Stage& stage : *schedule_) passed_.insert(passed_.end(), stage.outputs.begin(), stage.outputs.end());
}

void ProgramState::clear() {
  for (const SlotId slot : passed_) {
    if (!values_[slot].is_none()) values_[slot] = {};
  }
}

Executor::Executor(const CompiledModel& model)
    : Environment(model.threads), model_(model), helpers_(model.inter_threads.width() - 1) {
  limits = model.graph->graph().limits;
  for (Interpreter& helper : helpers_) helper.limits = limits;
}

Executor::~Executor() {
  for (DeviceState& state : devices_) {
    try {
      if (state.queue) state.queue->drain();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to ask for that run's result.
    }
    release_arena(state);
  }
  for (const Capture& capture : captures_) {
    if (capture.arena.memory) model_.pool->give_back(capture.arena);
  }
}

void Executor::begin_run(const RunOptions& options, const Stream* stream) {
  threads = model_.threads.stopped_by(&options);
  for (Interpreter& helper : helpers_) helper.threads = threads;
  if (model_.profiler) run_number_ = model_.profiler->next_run();
  for (DeviceState& state : devices_) {
    state.has_waited = false;
    if (!state.is_callers_queue || (stream && state.queue == Queue::of(*stream))) continue;
    const ScopeExit forget([&] { state = {state.device}; });
    settle(state);
  }
  captured_ = nullptr;
  const std::optional<Stream>& given = model_.compute_stream;
  check(stream || !given || !Queue::of(*given)->is_being_captured(),
        "the compute stream is being captured, and a run would wait for it; only enqueue() can be captured");
  if (stream == nullptr) return;
  DeviceState& state = state_of(stream->device());
  state.queue = Queue::of(*stream);
  state.is_callers_queue = true;
  if (state.queue->is_being_captured()) captured_ = &state;
}

void Executor::end_run() {
  threads = model_.threads;
  std::exception_ptr error;
  for (DeviceState& state : devices_) {
    try {
      if (!state.is_callers_queue) settle(state);
    } catch (const Error&) {
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

bool Executor::is_in_flight() const { return std::ranges::any_of(devices_, &DeviceState::is_callers_queue); }

void Executor::trim() {
  subgraphs_.clear();
  scratch = {};
  for (Interpreter& helper : helpers_) helper.scratch = {};
}

void Executor::settle(DeviceState& state) {
  const ScopeExit give_back([&] { release_arena(state); });
  if (state.queue) state.queue->synchronize();
}

void Executor::release_arena(DeviceState& state) {
  const MemoryPool::Block arena = std::exchange(state.arena, {});
  const auto names_it = [&](const Capture& capture) { return capture.arena.memory == arena.memory; };
  if (arena.memory && std::ranges::none_of(captures_, names_it)) model_.pool->give_back(arena);
}

Executor::DeviceState& Executor::state_of(Device device) {
  const auto found = std::ranges::find(devices_, device, &DeviceState::device);
  return found == devices_.end() ? devices_.emplace_back(DeviceState{device}) : *found;
}

Queue& Executor::queue_of(Device device) {
  DeviceState& state = state_of(device);
  if (!state.queue) {
    const std::optional<Stream>& given = model_.compute_stream;
    state.queue = given && given->device() == device ? Queue::of(*given) : DeviceDriver::of(device).make_queue();
  }
  // Eager operations make their results on the default queue, and one of those may be an input.
  if (!std::exchange(state.has_waited, true)) state.queue->wait_for(*DeviceDriver::of(device).default_queue());
  return *state.queue;
}

std::byte* Executor::arena_of(Device device, size_t bytes) {
  DeviceState& state = state_of(device);
  if (!state.arena.memory || state.arena.bytes < bytes) {
    if (state.arena.memory) settle(state);
    state.arena = model_.pool->take(device, bytes);
  }
  return state.arena.memory;
}

void Executor::copy(const Tensor& source, Tensor& target) {
  copy_elements(source, target, [this](Device device) -> Queue& { return queue_of(device); });
}

Tensor Executor::copied_to(Device device, const Tensor& tensor) {
  Tensor target = Tensor::empty(tensor.type(), tensor.shape(), device);
  copy(tensor, target);
  return target;
}

Value Executor::on_host(const Value& value) {
  if (!value.is_tensor() || value.tensor().device().is_cpu()) return value;
  return copied_to(Device(), value.tensor());
}

// The caller's graph outlives this run, so it may name no memory that the run takes for itself.
void Executor::require_capturable(const ProgramState& state) {
  check(state.schedule_->size() == 1 && !state.schedule_->front().is_dynamic() && !model_.profiler,
        "a run cannot be captured if its shapes depend on data, or while it is profiled");
  const auto fits = [&](const PlanInUse& use) { return use.plan->fits(state.values_); };
  const auto found = std::ranges::find_if(state.plans_[0], fits);
  check(found != state.plans_[0].end() && (captured_->arena.memory || found->plan->arena.arenas.size() == 1),
        "before a run is captured, this context must have run with the same shapes on the same stream");
  const Plan& plan = *found->plan;
  for (const Step& step : plan.steps) {
    check(step.device == captured_->device && !step.is_transfer, "a run cannot be captured, since {} needs the host",
          describe(*step.origin));
  }
  for (const Plan::Port& port : plan.outputs) {
    const Value& value = state.values_[port.slot];
    check(value.is_tensor() && port.describes(value.tensor()),
          "a run can be captured only if each output is bound to memory of its own on '{}'", captured_->device.name());
  }
  const auto has_arena = [&](const Capture& capture) { return capture.arena.memory == captured_->arena.memory; };
  captures_.push_back({captured_->queue, found->plan,
                       std::ranges::any_of(captures_, has_arena) ? MemoryPool::Block() : captured_->arena});
}

void Executor::run(ProgramState& state) {
  if (captured_) require_capturable(state);
  for (size_t index = 0; index < state.schedule_->size(); ++index) {
    const Stage& stage = (*state.schedule_)[index];
    threads.check_stop();
    // A profile and an error must name the stage's own nodes.
    if (stage.is_dynamic()) {
      run_dynamic(state, stage);
    } else if (!stage.twin || model_.profiler || !run_as_twin(state, stage, *stage.twin)) {
      run_plan(plan_for(state, index, state.values_), state.values_);
    }
    for (const SlotId slot : stage.released) state.values_[slot] = {};
  }
}

std::vector<Value> Executor::run_subgraph(const Graph& graph, std::vector<Value> inputs) {
  const Program& program = model_.graph->program_of(graph);
  ProgramState& state = subgraphs_.try_emplace(&graph, *model_.plans, program, program.outputs).first->second;
  const ScopeExit clear([&] { state.clear(); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Kernels were chosen for the types that were inferred, and a loop could carry in another.
    const ValueInfo& expected = graph.inputs()[i]->info;
    if (expected.is_plain_tensor() && expected.type != DataType::kUndefined && graph.inputs()[i]->is_used()) {
      check(inputs[i].tensor().type() == expected.type, "input {} of its subgraph must be {}, but is {}", i,
            expected.type, inputs[i].tensor().type());
    }
    state.set_input(i, inputs[i].is_tensor() ? inputs[i].tensor().contiguous() : std::move(inputs[i]));
  }
  run(state);
  std::vector<Value> outputs;
  outputs.reserve(program.outputs.size());
  for (const SlotId slot : program.outputs) outputs.push_back(on_host(state.result(slot)));
  return outputs;
}

void Executor::run_dynamic(ProgramState& state, const Stage& stage) {
  const Instruction& instruction = *stage.entries.front().instruction;
  const Node& node = *instruction.node;
  const auto start = model_.profiler ? Profiler::Mark::now() : Profiler::Mark();
  std::vector<Value> inputs;
  inputs.reserve(instruction.inputs.size());
  for (const SlotId slot : instruction.inputs)
    inputs.push_back(slot == kNoSlot ? Value() : on_host(state.result(slot)));
  try {
    std::vector<Value> outputs = evaluate(node, inputs, instruction.outputs.size(), *this);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const SlotId slot = instruction.outputs[i];
      if (std::ranges::find(stage.outputs, slot) != stage.outputs.end()) state.values_[slot] = std::move(outputs[i]);
    }
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  // The steps of a subgraph have reported for themselves.
  if (!model_.profiler || !node.subgraphs().empty()) return;
  Step step;
  step.kernel = "reference";
  step.origin = &node;
  model_.profiler->record(step, run_number_, start);
}

bool Executor::run_as_twin(ProgramState& state, const Stage& stage, size_t twin) {
  const Stage& other = (*state.schedule_)[twin];
  state.twin_values_.resize(state.values_.size());
  const auto swap_values = [&] {
    for (size_t i = 0; i < stage.inputs.size(); ++i)
      std::swap(state.values_[stage.inputs[i].slot], state.twin_values_[other.inputs[i].slot]);
    for (size_t i = 0; i < stage.outputs.size(); ++i)
      std::swap(state.values_[stage.outputs[i]], state.twin_values_[other.outputs[i]]);
  };
  swap_values();
  const ScopeExit swap_back(swap_values);
  try {
    run_plan(plan_for(state, twin, state.twin_values_), state.twin_values_);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return false;
  }
}

Executor::PlanInUse& Executor::plan_for(ProgramState& state, size_t stage, std::span<Value> values) {
  const Stage& segment = (*state.schedule_)[stage];
  for (const Stage::Input& input : segment.inputs) {
    if (input.is_shape_tensor) values[input.slot] = on_host(values[input.slot]);
  }
  std::list<PlanInUse>& plans = state.plans_[stage];
  const auto found = std::ranges::find_if(plans, [&](const PlanInUse& use) { return use.plan->fits(values); });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return plans.front();
  }
  std::shared_ptr<const Plan> plan = model_.plans->plan_for(state.schedule_, stage, values, [&] {
    return bind_segment(*model_.graph, state.program_, segment, values, *this, !helpers_.empty());
  });
  if (plans.empty() || !plans.front().plan->is_on_cpu) plans.emplace_front();
  if (plans.size() > kDevicePlansPerStage) plans.pop_back();
  plans.front().plan = std::move(plan);
  return plans.front();
}

void Executor::run_plan(PlanInUse& use, std::span<Value> values) {
  const Plan& plan = *use.plan;
  buffers_ = plan.buffers;
  for (const Plan::Port& port : plan.inputs) {
    // Steps never write to their inputs.
    buffers_[port.buffer] = static_cast<std::byte*>(const_cast<void*>(values[port.slot].tensor().data()));
  }
  for (const Plan::Port& port : plan.outputs) {
    Value& value = values[port.slot];
    if (!value.is_tensor() || !port.describes(value.tensor()))
      value = Tensor::empty(port.type, port.shape, port.device);
    buffers_[port.buffer] = static_cast<std::byte*>(value.tensor().mutable_data());
  }
  execute(plan, buffers_,
          {.environment_of = [&](int worker) -> Environment& {
             return worker == 0 ? static_cast<Environment&>(*this) : helpers_[worker - 1];
           },
           .arena_of = [&](Device device, size_t bytes) { return arena_of(device, bytes); },
           .queue_of = [&](Device device) -> Queue& { return queue_of(device); },
           .most_steps_at_once = model_.inter_threads.width(),
           .recordings = &use.recordings,
           .logger = &model_.logger,
           .profiler = model_.profiler.get(),
           .run_number = run_number_});
}

}  // namespace ferrule
