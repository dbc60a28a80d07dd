#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/logger.h"
#include "ferrule/model_info.h"
#include "ferrule/value.h"

namespace ferrule {

enum class Optimization : uint8_t {
  kNone,      ///< The graph runs as it was written.
  kBasic,     ///< Constants are folded and the graph is simplified, in standard operators.
  kExtended,  ///< Also fuses neighbouring operators into single kernels.
  kAll,       ///< Also uses algorithms that round differently, such as Winograd convolution.
};

struct Options {
  /// The threads that one run may use, the caller's included. 0 means every CPU that the process may use.
  int threads = 0;
  Optimization optimization = Optimization::kAll;
  Logger logger{};
};

/// A compiled model with its weights. It is immutable; copies are cheap and may be used from any thread.
class Engine {
 public:
  /// Compiles an ONNX file. Nothing depends on the file afterwards.
  static Engine from_file(const std::filesystem::path& path, const Options& options = {});
  /// Compiles an ONNX model held in memory. Nothing depends on `bytes` afterwards.
  static Engine from_bytes(std::span<const std::byte> bytes, const Options& options = {});

  /// The inputs that a run needs.
  const std::vector<ValueSpec>& inputs() const;
  /// Further inputs, for which the model holds a default.
  const std::vector<ValueSpec>& overridable_initializers() const;
  const std::vector<ValueSpec>& outputs() const;
  const ModelMetadata& metadata() const;

 private:
  friend class ExecutionContext;
  friend struct EngineInternals;
  struct Impl;

  explicit Engine(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// Runs one request at a time on an Engine, and owns the working memory for it.
///
/// The first run with given input shapes makes a plan, which is kept. Later runs with those shapes allocate nothing
/// but their outputs, and not even those if they are bound.
class ExecutionContext {
 public:
  explicit ExecutionContext(const Engine& engine);
  ExecutionContext(ExecutionContext&&) noexcept;
  ExecutionContext& operator=(ExecutionContext&&) noexcept;
  ~ExecutionContext();

  /// Sets an input for all later runs. A contiguous tensor is shared, not copied.
  void set_input(std::string_view name, const Value& value);
  /// Makes later runs write an output into `tensor`, which must be contiguous and have the output's type and shape.
  void bind_output(std::string_view name, Tensor tensor);
  /// Makes later runs compute only these outputs. An empty list means all.
  void select_outputs(std::span<const std::string> names);
  /// Forgets the inputs, bindings, selection and results. Plans and working memory are kept.
  void reset();

  void run();
  /// A result of the last run. Unless the output is bound, later runs leave it untouched.
  const Value& output(std::string_view name) const;

 private:
  friend struct EngineInternals;
  struct Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace ferrule
