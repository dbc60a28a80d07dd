#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ferrule/engine.h"

namespace ferrule {

using NamedValues = std::vector<std::pair<std::string, Value>>;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// The easy way to run a model: an Engine with a pool of contexts. `run` may be called from many threads at once.
///
///     ferrule::Session session("model.onnx");
///     ferrule::Tensor scores = session.run(ferrule::Tensor::borrow({1, 1, 28, 28}, pixels));
///     std::cout << scores;
class FERRULE_API Session {
 public:
  explicit Session(const std::filesystem::path& path, const Options& options = {});
  explicit Session(Engine engine);

  const Engine& engine() const { return engine_; }
  const std::vector<ValueSpec>& inputs() const { return engine_.inputs(); }
  const std::vector<ValueSpec>& outputs() const { return engine_.outputs(); }
  const ModelMetadata& metadata() const { return engine_.metadata(); }

  /// Runs a model that has one input, and returns its first output.
  Tensor run(const Tensor& input) const;
  /// Returns the outputs named, in that order, or all of them in the model's order.
  std::vector<Value> run(const NamedValues& inputs, const std::vector<std::string>& outputs = {},
                         const RunOptions& options = {}) const;
  /// Computes the outputs named, into the caller's tensors.
  void run_into(const NamedValues& inputs, const NamedTensors& outputs, const RunOptions& options = {}) const;
  /// Queues the run for another thread, with a copy of any input that borrows its memory. Dropping the future waits for
  /// the run if that may call a function of the caller's: `should_stop`, a custom operator or a log sink.
  std::future<std::vector<Value>> run_async(NamedValues inputs, std::vector<std::string> outputs = {},
                                            RunOptions options = {}) const;

 private:
  friend struct SessionInternals;
  class ContextPool;

  Engine engine_;
  std::shared_ptr<ContextPool> contexts_;
};

}  // namespace ferrule
