#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/reports.h"
#include "ferrule/stream.h"
#include "ferrule/value.h"

namespace ferrule {

class ExecutionContext;
struct CompiledModel;

/// An input or output that is a plain tensor.
struct IoTensor {
  enum class Direction : uint8_t { kInput, kOutput };

  std::string name;
  Direction direction = Direction::kInput;
  DataType type = DataType::kUndefined;
  std::optional<Shape> shape;  ///< A dynamic size is -1. Absent if not even the rank is known.
};

/// A compiled model with its weights. Copies are cheap, share everything, and may be used from any thread.
class FERRULE_API Engine {
 public:
  /// Compiles an ONNX file, on which nothing depends afterwards, or loads an engine file.
  static Engine from_file(const std::filesystem::path& path, const Options& options = {});
  /// The same from memory. Nothing depends on `bytes` afterwards.
  static Engine from_bytes(std::span<const std::byte> bytes, const Options& options = {});

  /// The inputs that a run needs.
  const std::vector<ValueSpec>& inputs() const;
  /// Further inputs, for which the model holds a default.
  const std::vector<ValueSpec>& overridable_initializers() const;
  const std::vector<ValueSpec>& outputs() const;
  /// The inputs and then the outputs.
  const std::vector<IoTensor>& io_tensors() const;
  const ModelMetadata& metadata() const;

  /// The providers that were asked for and are there, in order, and the CPU.
  std::vector<Device> devices() const;
  std::vector<NodePlacement> placement() const;

  ExecutionContext create_context() const;

  MemoryUsage memory_usage() const;
  /// Frees the memory that the pool keeps, and returns its size. Contexts that are not running also lose their plans.
  size_t trim() const;
  /// What has been recorded since the last call. Throws unless the engine was made with `profiling`.
  Profile take_profile() const;

 private:
  friend struct EngineInternals;

  explicit Engine(std::shared_ptr<const CompiledModel> model) : model_(std::move(model)) {}

  std::shared_ptr<const CompiledModel> model_;
};

/// Runs one request at a time on an Engine, whose weights it shares.
///
/// The first run with given input shapes makes a plan, which is kept. Later runs with those shapes allocate nothing
/// but their outputs, and not even those if they are bound.
class FERRULE_API ExecutionContext {
 public:
  explicit ExecutionContext(const Engine& engine);
  ExecutionContext(ExecutionContext&&) noexcept;
  ExecutionContext& operator=(ExecutionContext&&) noexcept;
  ~ExecutionContext();

  /// Sets an input for all later runs. A contiguous tensor is shared, not copied. It may be on any device.
  void set_input(std::string_view name, const Value& value);
  /// Makes later runs write an output into `tensor`, which must be contiguous and have the output's type and shape.
  void bind_output(std::string_view name, Tensor tensor);
  /// Makes later runs compute only these outputs. An empty list means all.
  void select_outputs(std::span<const std::string> names);
  /// Forgets the inputs, bindings, addresses, selection and results. Plans are kept.
  void reset();

  /// The shape of an input that is given by its address, if the model leaves sizes open.
  void set_input_shape(std::string_view name, const Shape& shape);
  /// Where the row-major elements of an input or output are: on the device of the stream, or for `run` on the CPU.
  /// The memory must be large enough, and last until the run has ended.
  void set_tensor_address(std::string_view name, void* address);
  /// The same, but the size is checked and the memory is kept alive. It also serves an output whose shape depends on
  /// data.
  void set_tensor_address(std::string_view name, const DeviceBuffer& buffer);
  /// The shape of an input, or what follows from those for an output. A size that cannot be known in advance is that
  /// of the last run, or -1.
  Shape tensor_shape(std::string_view name) const;

  void run(const RunOptions& options = {});
  /// Has a stream do a run, with the inputs and addresses that are set now. They may be set anew at once. A wrong call
  /// throws here, and a failure of the run may wait until the stream is synchronized.
  void enqueue(const Stream& stream = Stream::default_stream(), const RunOptions& options = {});
  /// A result of the last run, which must have ended. Unless the output is bound, later runs leave it untouched.
  Value output(std::string_view name) const;

 private:
  friend struct SessionInternals;
  struct Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace ferrule
