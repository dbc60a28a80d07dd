#pragma once

#include <mutex>

#include "plan/executor.h"

namespace ferrule {

/// What a run is to read, to compute and to write to. Each list goes by position.
struct Request {
  struct Binding {
    Tensor tensor{};  ///< Of type kUndefined if the output is not bound.
    /// The tensor is only so many bytes, which the output may fill in part.
    bool is_loose = false;

    bool exists() const { return tensor.type() != DataType::kUndefined; }
  };

  explicit Request(const CompiledModel& model)
      : inputs(model.defaults.size()),
        bindings(model.outputs.size()),
        selected(model.outputs.size(), true),
        destinations(model.outputs.size()) {}

  /// Throws if an input is missing.
  void require_inputs(const CompiledModel& model) const;

  std::vector<Value> inputs;
  std::vector<Binding> bindings;
  std::vector<bool> selected;
  /// Where an output that is not bound is to end. Without that, it stays where it was computed.
  std::vector<std::optional<Device>> destinations;
};

/// Whether any of a value's elements lie in a contiguous tensor's memory.
bool shares_memory(const Value& value, const Tensor& tensor);

/// Serves requests, and keeps the last results. Calls from several threads take turns.
class Runner final : private PlanCache::Holder {
 public:
  explicit Runner(std::shared_ptr<const CompiledModel> model);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// With a `stream`, which is not the CPU's, that device may still be at work when this returns.
  void run(const Request& request, const RunOptions& options, const Stream* stream = nullptr);
  /// Absent unless the last run has succeeded and has computed that output.
  std::optional<Value> result(size_t position) const;
  void forget_results();

 private:
  enum class Wish : uint8_t { kNothing, kAnywhere, kOnHost };

  void drop_plans_if_idle() override;
  SlotId output_slot(size_t position) const { return model_->graph->main().outputs[position]; }
  ProgramState& state_for(const Request& request);
  void compute(const Request& request);
  void detach_results(const Request& request);
  void send_to_destinations(const Request& request);
  void fill_bindings(const Request& request);

  std::shared_ptr<const CompiledModel> model_;
  mutable std::mutex mutex_;
  Executor executor_;
  std::map<std::vector<Wish>, ProgramState> states_;
  std::vector<Wish> wishes_;  // Of this run, for each output.
  std::vector<std::optional<Value>> results_;
  std::vector<bool> written_directly_;  // Into their bindings, in this run.
};

}  // namespace ferrule
