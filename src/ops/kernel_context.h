#pragma once

#include <span>
#include <vector>

#include "core/buffer.h"
#include "core/check.h"
#include "core/threads.h"
#include "graph/graph.h"

namespace ferrule {

/// What a run lends to its kernels. The interpreter and the executor each have their own way to run a subgraph.
class Environment {
 public:
  explicit Environment(Threads threads) : threads(threads) {}
  virtual ~Environment() = default;

  /// `inputs` end with the captures.
  virtual std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) = 0;

  Threads threads;
  Limits limits;
  ScratchStack scratch;
};

/// A reference kernel's view of a node.
///
/// Tensors are contiguous, and outputs never overlap inputs. Unless the operator is kDynamic, its outputs exist
/// already, uninitialized, and the kernel is not called if all of them are empty. It should take its working memory
/// from `scratch`, so that a warm run allocates nothing. Strings may be moved as views: the text is copied afterwards.
class KernelContext {
 public:
  /// Runs the kernel of a resolved operation. Omitted inputs and outputs are none.
  static void run_kernel(const Operation& operation, std::span<const Value> inputs, std::span<Value> outputs,
                         Environment& environment);

  const Attributes& attributes() const { return operation_.attributes; }
  template <class T>
  const T& prepared() const {
    return *static_cast<const T*>(operation_.prepared.get());
  }

  /// Captures are not counted.
  size_t num_inputs() const { return inputs_.size() - operation_.num_captures; }
  bool has_input(size_t index) const { return index < num_inputs() && !inputs_[index].is_none(); }
  const Tensor& input(size_t index) const;
  /// Null if the input is omitted.
  const Tensor* optional_input(size_t index) const { return has_input(index) ? &input(index) : nullptr; }
  /// An input of any kind. It is none if it is omitted, or an empty optional.
  const Value& input_value(size_t index) const;

  size_t num_outputs() const { return outputs_.size(); }
  bool has_output(size_t index) const { return index < outputs_.size() && !outputs_[index].is_none(); }
  Tensor& output(size_t index = 0) { return outputs_[index].tensor(); }
  /// For kDynamic operators. The value may share memory with an input. Outputs that the node lacks are dropped.
  void set_output(size_t index, Value value);
  /// An uninitialized tensor for such an output.
  Tensor new_tensor(DataType type, Shape shape) const;

  const Limits& limits() const { return environment_.limits; }
  const Threads& threads() const { return environment_.threads; }
  /// Uninitialized memory that lasts until the kernel returns. Call it from the kernel's own thread.
  template <class T>
  std::span<T> scratch(int64_t count) {
    return {reinterpret_cast<T*>(scratch_bytes(checked_multiply(count, sizeof(T)))), static_cast<size_t>(count)};
  }
  /// The same as a tensor.
  Tensor scratch_tensor(DataType type, const Shape& shape);
  /// `tensor` if it has that type, and otherwise a converted copy in scratch memory.
  Tensor scratch_converted(const Tensor& tensor, DataType type);

  /// Throws kCancelled if the run is to stop. Kernels that loop without bound call it.
  void check_cancelled() const { threads().check_stop(); }
  /// Runs the subgraph in an attribute on its own inputs. The captures are added here.
  std::vector<Value> run_subgraph(std::string_view attribute, std::vector<Value> inputs);

 private:
  KernelContext(const Operation& operation, std::span<const Value> inputs, std::span<Value> outputs,
                Environment& environment)
      : operation_(operation), inputs_(inputs), outputs_(outputs), environment_(environment) {}

  void run_widened();
  std::byte* scratch_bytes(int64_t bytes);

  const Operation& operation_;
  std::span<const Value> inputs_;
  std::span<Value> outputs_;
  Environment& environment_;
};

}  // namespace ferrule
