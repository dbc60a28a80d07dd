#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/check.h"
#include "core/strided.h"
#include "graph/graph.h"

namespace ferrule {

/// What a shape rule is told of one input.
struct KnownInput {
  const ValueInfo* info = nullptr;  ///< Null if the input is omitted.
  const Tensor* value = nullptr;    ///< Null if it is not known.
};

/// Infers a subgraph whose inputs have been given their infos.
using SubgraphInference = FunctionRef<void(Graph&)>;

/// A shape rule's view of a node. The same rule sees symbolic sizes when a model is built, and numbers when it runs.
///
/// Each output starts as a tensor of the first input's type and of unknown shape. A rule sets other types first, since
/// `shape` and `ints` end the rule, without an error, when they cannot answer.
class ShapeContext {
 public:
  /// Runs the rule of a resolved operation.
  static void run_rule(const Operation& operation, std::span<const KnownInput> inputs, std::span<ValueInfo> outputs,
                       const SubgraphInference* subgraph_inference = nullptr);

  const Attributes& attributes() const { return operation_.attributes; }
  template <class T>
  const T& prepared() const {
    return *static_cast<const T*>(operation_.prepared.get());
  }

  /// Captures are not counted.
  size_t num_inputs() const { return inputs_.size() - operation_.num_captures; }
  size_t num_outputs() const { return outputs_.size(); }
  bool has_input(size_t index) const { return index < num_inputs() && inputs_[index].info != nullptr; }
  const ValueInfo& input(size_t index) const;
  /// kUndefined if it is not known.
  DataType type(size_t index) const { return input(index).type; }
  const Dims& shape(size_t index) const;
  /// The same, after checking the rank.
  const Dims& shape(size_t index, size_t rank) const;
  /// The input's value, or null if it is omitted or not known.
  const Tensor* value(size_t index) const { return has_input(index) ? inputs_[index].value : nullptr; }
  /// The elements of an integer input as sizes, which may be symbolic or unknown. Absent if not even their count is
  /// known.
  std::optional<Dims> elements(size_t index) const;
  /// The elements of an integer input.
  SmallVector<int64_t> ints(size_t index) const;
  /// Ends the rule, leaving unknown what it has not set.
  [[noreturn]] static void give_up();

  /// Throws if the types of two inputs are known and differ. Omitted inputs pass.
  void require_same_type(size_t first, size_t second) const;

  /// Outputs that the node does not have may be set too, to no effect.
  ValueInfo& output(size_t index = 0) { return index < outputs_.size() ? outputs_[index] : spare_; }
  void set_type(size_t index, DataType type) { output(index).type = type; }
  void set_shape(size_t index, Dims shape) { output(index).shape = std::move(shape); }

  /// Infers the subgraph in an attribute from what holds for its own inputs on every call, and describes its outputs.
  std::vector<ValueInfo> infer_subgraph(std::string_view attribute, std::span<const ValueInfo> inputs) const;

 private:
  ShapeContext(const Operation& operation, std::span<const KnownInput> inputs, std::span<ValueInfo> outputs,
               const SubgraphInference* subgraph_inference)
      : operation_(operation), inputs_(inputs), outputs_(outputs), subgraph_inference_(subgraph_inference) {}

  const Operation& operation_;
  std::span<const KnownInput> inputs_;
  std::span<ValueInfo> outputs_;
  const SubgraphInference* subgraph_inference_;
  ValueInfo spare_;
};

/// The exact shape that a rule gave an output when it knew the actual inputs.
Shape exact_shape(const ValueInfo& output);

}  // namespace ferrule
