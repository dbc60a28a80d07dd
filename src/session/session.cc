#include "ferrule/session.h"

#include "compiler/engine_internals.h"
#include "core/check.h"
#include "core/map_tensors.h"
#include "core/os/brief_mutex.h"
#include "core/task_queue.h"
#include "session/session_internals.h"

namespace ferrule {

// There are as many contexts as there have been runs at one time.
class Session::ContextPool {
 public:
  /// A context that goes back to the pool, holding none of the caller's memory, however the run ends.
  class Lease {
   public:
    Lease(ContextPool& pool, const Engine& engine) : pool_(pool), context_(pool.take(engine)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      context_.reset();
      const std::scoped_lock lock(pool_.mutex_);
      pool_.idle_.push_back(std::move(context_));
    }

    ExecutionContext* operator->() { return &context_; }
    ExecutionContext& operator*() { return context_; }

    std::vector<Value> run(const Engine& engine, const NamedValues& inputs, const std::vector<std::string>& outputs,
                           const RunOptions& options) {
      for (const auto& [name, value] : inputs) context_.set_input(name, value);
      context_.select_outputs(outputs);
      context_.run(options);
      std::vector<Value> results;
      results.reserve(outputs.empty() ? engine.outputs().size() : outputs.size());
      for (const std::string& name : outputs) results.push_back(context_.output(name));
      if (outputs.empty()) {
        for (const ValueSpec& spec : engine.outputs()) results.push_back(context_.output(spec.name));
      }
      return results;
    }

   private:
    ContextPool& pool_;
    ExecutionContext context_;
  };

 private:
  ExecutionContext take(const Engine& engine) {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++created_);  // So that giving a context back cannot fail.
      return ExecutionContext(engine);
    }
    ExecutionContext context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  BriefMutex mutex_;
  std::vector<ExecutionContext> idle_;
  size_t created_ = 0;
};

Session::Session(Engine engine) : engine_(std::move(engine)), contexts_(std::make_shared<ContextPool>()) {}

Tensor Session::run(const Tensor& input) const {
  check(inputs().size() == 1, "the model has {} inputs ({}); give them by name", inputs().size(),
        join(inputs(), ", ", [](const ValueSpec& spec) { return spec.name; }));
  check(!outputs().empty(), "the model has no outputs");
  return run({{inputs()[0].name, input}}, {outputs()[0].name})[0].tensor();
}

std::vector<Value> Session::run(const NamedValues& inputs, const std::vector<std::string>& outputs,
                                const RunOptions& options) const {
  return ContextPool::Lease(*contexts_, engine_).run(engine_, inputs, outputs, options);
}

std::vector<Value> SessionInternals::run_to_host(const Session& session, const NamedValues& inputs,
                                                 const std::vector<std::string>& outputs, const RunOptions& options) {
  Session::ContextPool::Lease context(*session.contexts_, session.engine_);
  deliver_all_on_host(*context);
  return context.run(session.engine_, inputs, outputs, options);
}

std::vector<Value> SessionInternals::run(const Session& session, const NamedValues& inputs,
                                         std::span<const Delivery> outputs, const RunOptions& options) {
  Session::ContextPool::Lease context(*session.contexts_, session.engine_);
  std::vector<std::string> names;
  names.reserve(outputs.size());
  for (const auto& [name, target, device] : outputs) {
    target.type() == DataType::kUndefined ? deliver_on(*context, name, device) : context->bind_output(name, target);
    names.push_back(name);
  }
  return context.run(session.engine_, inputs, names, options);
}

void Session::run_into(const NamedValues& inputs, const NamedTensors& outputs, const RunOptions& options) const {
  check(!outputs.empty(), "there is no output to run into");
  ContextPool::Lease context(*contexts_, engine_);
  for (const auto& [name, value] : inputs) context->set_input(name, value);
  std::vector<std::string> names;
  names.reserve(outputs.size());
  for (const auto& [name, tensor] : outputs) context->bind_output(names.emplace_back(name), tensor);
  context->select_outputs(names);
  context->run(options);
}

std::future<std::vector<Value>> Session::run_async(NamedValues inputs, std::vector<std::string> outputs,
                                                   RunOptions options) const {
  // Only a future of std::async waits when it is dropped, and that takes a thread. So the run must not depend on the
  // caller's scope. Inputs can be copied, but what a function refers to cannot.
  for (auto& [name, value] : inputs) value = owning(value);
  const bool must_be_awaited = options.should_stop != nullptr || EngineInternals::model_of(engine_)->runs_call_back;
  const auto task = std::make_shared<std::packaged_task<std::vector<Value>()>>(
      [session = *this, inputs = std::move(inputs), outputs = std::move(outputs), options = std::move(options)] {
        return session.run(inputs, outputs, options);
      });
  std::future<std::vector<Value>> results = task->get_future();
  submit_async_run([task] { (*task)(); });
  if (!must_be_awaited) return results;
  return std::async(std::launch::async, [results = std::move(results)]() mutable { return results.get(); });
}

}  // namespace ferrule
