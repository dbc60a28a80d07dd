#include "ferrule/batcher.h"

#include <algorithm>
#include <list>

#include "batching/batch.h"
#include "core/cancellation.h"
#include "core/check.h"
#include "core/map_tensors.h"
#include "core/task_queue.h"
#include "engine_file/engine_reader.h"
#include "session/session_internals.h"

namespace ferrule {
namespace {

bool is_stopped(const WaitingRequest& request) {
  try {
    throw_if_stopped(request.options);
    return false;
  } catch (const std::exception&) {
    return true;
  }
}

std::optional<BatchRules> rules_of(const std::filesystem::path& path, Options options) {
  onnx::ByteSource source(path);
  const Logger logger = std::exchange(options.logger, Logger{.threshold = Severity::kError});  // It has warned once.
  ModelFile file = read_model_file(source, options);
  options.logger = logger;
  return BatchRules::of(std::move(file.model), options);
}

BatcherOptions checked(BatcherOptions options) {
  check(options.max_batch_size > 0, "max_batch_size is {}, but must be 1 or more", options.max_batch_size);
  check(options.max_queue_size > 0, "max_queue_size is {}, but must be 1 or more", options.max_queue_size);
  return options;
}

// One callback's fault must not cost the others their answers.
void answer(const WaitingRequest& request, std::vector<Value> outputs, const std::exception_ptr& error,
            const Logger& logger) {
  try {
    request.done(std::move(outputs), error);
  } catch (const std::exception& fault) {
    logger.log(Severity::kError, format_text("the callback of a request has thrown: {}", fault.what()));
  }
}

}  // namespace

class Batcher::State : public std::enable_shared_from_this<State> {
 public:
  State(const std::filesystem::path& path, const Options& options, const BatcherOptions& batcher_options)
      : limits_(checked(batcher_options)),
        logger_(options.logger),
        session_(path, options),
        rules_(rules_of(path, options)) {}

  const Session& session() const { return session_; }
  const std::optional<BatchRules>& rules() const { return rules_; }

  BatcherUsage usage() const {
    const std::scoped_lock lock(mutex_);
    return {std::ssize(waiting_), requests_, batches_};
  }

  void submit(WaitingRequest request) {
    if (rules_) request.measure(model(), *rules_);
    if (usage().waiting >= limits_.max_queue_size) end_stopped_requests();
    // Each request brings a task. Those that find the queue empty have been served by an earlier one.
    const std::scoped_lock lock(mutex_);
    if (std::ssize(waiting_) >= limits_.max_queue_size)
      fail(ErrorCode::kOverloaded, "{} requests are waiting already, which is max_queue_size", waiting_.size());
    worker_.submit([state = shared_from_this()] { state->run_next_batch(); });
    waiting_.push_back(std::move(request));
  }

 private:
  const CompiledModel& model() const { return *EngineInternals::model_of(session_.engine()); }

  void end_stopped_requests() {
    std::list<WaitingRequest> stopped;
    {
      const std::scoped_lock lock(mutex_);
      for (auto next = waiting_.begin(); next != waiting_.end();) {
        if (const auto request = next++; is_stopped(*request)) stopped.splice(stopped.end(), waiting_, request);
      }
    }
    const Error error(ErrorCode::kCancelled, "the request was stopped while it waited");
    for (const WaitingRequest& request : stopped) answer(request, {}, std::make_exception_ptr(error), logger_);
  }

  // The oldest request is always taken, so none starves.
  Batch take_batch() {
    Batch batch(model(), rules_ ? &*rules_ : nullptr, limits_.max_batch_size);
    const std::scoped_lock lock(mutex_);
    for (auto request = waiting_.begin(); request != waiting_.end();) {
      if (batch.takes(*request)) {
        batch.add(std::move(*request));
        request = waiting_.erase(request);
      } else {
        ++request;
      }
    }
    requests_ += std::ssize(batch.requests());
    batches_ += batch.requests().empty() ? 0 : 1;
    return batch;
  }

  void run_next_batch() {
    end_stopped_requests();
    Batch batch = take_batch();
    std::vector<std::vector<Value>> results;
    if (batch.requests().size() > 1) results = run_together(batch);
    for (size_t i = 0; i < batch.requests().size(); ++i) {
      const WaitingRequest& request = batch.requests()[i];
      if (results.empty() || results[i].empty() || is_stopped(request)) {
        run_alone(request);
      } else {
        answer(request, std::move(results[i]), nullptr, logger_);
      }
    }
  }

  // Empty if it fails. Each request then runs alone, and only one that is at fault fails again.
  std::vector<std::vector<Value>> run_together(Batch& batch) const {
    try {
      const RunOptions options{.should_stop = [&] { return std::ranges::all_of(batch.requests(), is_stopped); }};
      return batch.split(SessionInternals::run_to_host(session_, batch.joined_inputs(), {}, options));
    } catch (const std::exception&) {
      return {};
    }
  }

  void run_alone(const WaitingRequest& request) const {
    std::vector<Value> outputs;
    std::exception_ptr error;
    try {
      throw_if_stopped(request.options);
      outputs = SessionInternals::run_to_host(session_, request.inputs, request.outputs, request.options);
    } catch (...) {
      error = std::current_exception();
    }
    answer(request, std::move(outputs), error, logger_);
  }

  BatcherOptions limits_;
  Logger logger_;
  Session session_;
  std::optional<BatchRules> rules_;
  TaskQueue worker_{1};
  mutable BriefMutex mutex_;
  std::list<WaitingRequest> waiting_;
  int64_t requests_ = 0;
  int64_t batches_ = 0;
};

Batcher::Batcher(const std::filesystem::path& path, const Options& options, const BatcherOptions& batcher_options)
    : state_(std::make_shared<State>(path, options, batcher_options)) {}

const Session& Batcher::session() const { return state_->session(); }

bool Batcher::joins_requests() const { return state_->rules().has_value(); }

bool Batcher::pads_requests() const {
  const std::optional<BatchRules>& rules = state_->rules();
  return rules && rules->padding;
}

BatcherUsage Batcher::usage() const { return state_->usage(); }

std::vector<Value> Batcher::run(NamedValues inputs, std::vector<std::string> outputs, RunOptions options) const {
  const auto promise = std::make_shared<std::promise<std::vector<Value>>>();
  std::future<std::vector<Value>> future = promise->get_future();
  submit(std::move(inputs), std::move(outputs), std::move(options),
         [promise](std::vector<Value> results, const std::exception_ptr& error) {
           error ? promise->set_exception(error) : promise->set_value(std::move(results));
         });
  return future.get();
}

void Batcher::submit(NamedValues inputs, std::vector<std::string> outputs, RunOptions options, Callback done) const {
  check(done != nullptr, "a request needs a callback");
  for (auto& [name, value] : inputs) value = owning(value);
  state_->submit({std::move(inputs), std::move(outputs), std::move(options), std::move(done)});
}

}  // namespace ferrule
