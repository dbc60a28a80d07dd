#pragma once

#include <functional>
#include <future>
#include <memory>

#include "ferrule/session.h"

namespace ferrule {

struct BatcherOptions {
  /// The most rows that are joined into one run. A request that has more runs by itself.
  int64_t max_batch_size = 32;
  /// The most requests that wait. One more is refused with kOverloaded.
  int64_t max_queue_size = 256;
};

struct BatcherUsage {
  int64_t waiting = 0;   ///< The requests in the queue now.
  int64_t requests = 0;  ///< Those that have been taken from it to be run.
  int64_t batches = 0;   ///< The batches that they were taken in.
};

/// Runs a model for many callers. Requests that wait at the same time are joined along the first axis into one run, and
/// each gets the answer that it would get alone, up to rounding. Nothing waits for company. Any thread may call it.
///
///     const ferrule::Batcher batcher("model.onnx");
///     const std::vector<ferrule::Value> outputs = batcher.run({{"image", pixels}});
class FERRULE_API Batcher {
 public:
  /// It is given the outputs, or else the error. It runs on the Batcher's thread, so it must not wait for a request.
  using Callback = std::function<void(std::vector<Value> outputs, const std::exception_ptr& error)>;

  explicit Batcher(const std::filesystem::path& path, const Options& options = {},
                   const BatcherOptions& batcher_options = {});

  const Session& session() const;
  /// Whether the graph shows that its rows are independent. If not, each request runs by itself, and the verbose log
  /// has said why.
  bool joins_requests() const;
  /// Whether it also shows that a mask makes padding harmless, so that requests of different lengths are joined.
  bool pads_requests() const;
  BatcherUsage usage() const;

  /// As `Session::run`.
  std::vector<Value> run(NamedValues inputs, std::vector<std::string> outputs = {}, RunOptions options = {}) const;
  /// Queues a request, with a copy of any input that borrows its memory. `done` is called once, unless this throws.
  void submit(NamedValues inputs, std::vector<std::string> outputs, RunOptions options, Callback done) const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace ferrule
