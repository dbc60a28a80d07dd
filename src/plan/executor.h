#pragma once

#include <list>
#include <map>
#include <vector>

#include "ops/interpreter.h"
#include "plan/compiled_model.h"
#include "plan/execute.h"

namespace ferrule {

/// The state of one program in one context: the plans that its stages last ran, and the values between them.
class ProgramState {
 public:
  ProgramState(PlanCache& cache, const Program& program, std::span<const SlotId> wanted,
               std::span<const SlotId> on_host = {});

  /// The tensors of `value` must be contiguous.
  void set_input(size_t index, Value value) { values_[program_.inputs[index]] = std::move(value); }
  /// Has the next run write a slot into `tensor`, if a plan computes it with that type and shape, on that device.
  void offer_memory(SlotId slot, const Tensor& tensor) { values_[slot] = tensor; }
  /// It may be on any device, and share memory with inputs, constants and other results.
  const Value& result(SlotId slot) const {
    return program_.slots[slot].is_constant ? program_.slots[slot].constant : values_[slot];
  }
  /// Lets go of every value.
  void clear();

 private:
  friend class Executor;

  struct PlanInUse {
    std::shared_ptr<const Plan> plan;
    Recordings recordings{};
  };

  const Program& program_;
  std::shared_ptr<const PlanCache::Schedule> schedule_;
  std::vector<std::list<PlanInUse>> plans_;  // For each stage, the one used last first.
  std::vector<Value> values_;
  std::vector<Value> twin_values_;  // Those of a stage, in the slots of its twin.
  std::vector<SlotId> passed_;      // The slots that may hold a value.
};

/// Runs the programs of a model, one at a time. All plans of a run share an arena on each device, lent by the pool.
class Executor final : public Environment {
 public:
  explicit Executor(const CompiledModel& model);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() override;

  /// `options` must last until `end_run`. If there is a `stream`, its device's work goes there.
  void begin_run(const RunOptions& options, const Stream* stream);
  void run(ProgramState& state);
  /// Gives the arenas back, once the devices are done with them. What was queued on the stream is not waited for, and
  /// its arena is kept for the next run on it.
  void end_run();
  /// Whether a stream of the caller's may still be at work on the last run.
  bool is_in_flight() const;
  /// Frees what is kept between runs: the plans of subgraphs, and the temporaries of reference kernels.
  void trim();

  /// Between any devices, on this run's queues.
  void copy(const Tensor& source, Tensor& target);
  Tensor copied_to(Device device, const Tensor& tensor);
  /// A tensor that is on another device is copied.
  Value on_host(const Value& value);

 private:
  using PlanInUse = ProgramState::PlanInUse;

  struct DeviceState {
    Device device;
    std::shared_ptr<Queue> queue{};
    bool is_callers_queue = false;
    bool has_waited = false;  // For the default queue, in this run.
    MemoryPool::Block arena{};
  };

  /// What a graph of the caller's names. It is kept for as long as the executor lives.
  struct Capture {
    std::shared_ptr<Queue> queue;
    std::shared_ptr<const Plan> plan;
    MemoryPool::Block arena;
  };

  std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) override;
  void run_dynamic(ProgramState& state, const Stage& stage);
  /// Runs a stage with the plan of its twin. Returns false if that fails.
  bool run_as_twin(ProgramState& state, const Stage& stage, size_t twin);
  PlanInUse& plan_for(ProgramState& state, size_t stage, std::span<Value> values);
  void run_plan(PlanInUse& use, std::span<Value> values);
  /// Throws unless the run can be a part of the graph that the caller is capturing. Keeps what that will name.
  void require_capturable(const ProgramState& state);

  DeviceState& state_of(Device device);
  Queue& queue_of(Device device);
  std::byte* arena_of(Device device, size_t bytes);
  void settle(DeviceState& state);
  void release_arena(DeviceState& state);

  const CompiledModel& model_;
  std::deque<DeviceState> devices_;
  std::vector<Capture> captures_;
  std::deque<Interpreter> helpers_;  // An environment for each further step of a wave.
  std::map<const Graph*, ProgramState> subgraphs_;
  std::vector<std::byte*> buffers_;  // Of the plan that is running.
  int64_t run_number_ = 0;
  const DeviceState* captured_ = nullptr;  // The device whose stream the caller is capturing, in this run.
};

}  // namespace ferrule
