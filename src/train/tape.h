// The history of tensors. Each result points at the record of its operation, which points at its operands.
#pragma once

#include "core/tensor_internals.h"
#include "ferrule/autograd.h"
#include "graph/graph.h"

namespace ferrule::train {

struct Gradient;

/// One that has been removed is empty.
using Hooks = std::vector<std::shared_ptr<std::function<Tensor(const Tensor&)>>>;

/// What all calls of an operator with the same attributes, constants and layouts share.
struct Signature {
  Operation operation;
  const Gradient* gradient = nullptr;
  /// The inputs whose elements are part of the signature.
  SmallVector<bool> is_constant{};
  uint64_t id = 0;
};

struct Record {
  Record() = default;
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  /// Without recursion, however long the history is.
  ~Record();

  std::shared_ptr<const Signature> signature;
  uint64_t serial = 0;  ///< Larger than that of any record that it depends on.
  /// Those whose elements the gradient does not need have none. Both are emptied when the history is freed.
  Tensors inputs;
  Tensors outputs;                 ///< Without slots, which would make a cycle.
  SmallVector<uint64_t> versions;  ///< Of the inputs and then of the outputs.
  std::vector<Edge*> edges;        ///< Of the outputs, if they are stand-ins.
  std::vector<Hooks> hooks;        ///< By output, as far as any has one.
};

struct AutogradSlot final : GradientSlot {
  void record_copy(const Tensor& source, Tensor& copy) const override;

  bool requires_grad = false;
  std::shared_ptr<Record> producer;  ///< Null for a leaf.
  size_t position = 0;               ///< Among the producer's outputs.
  Tensor grad;                       ///< These two are a leaf's.
  Hooks hooks;
  uint64_t trace = 0;  ///< The trace, if any, in which the tensor is `edge`.
  Edge* edge = nullptr;
  bool is_stand_in = false;  ///< Only its type and its shape mean anything.
};

inline bool is_defined(const Tensor& tensor) { return tensor.type() != DataType::kUndefined; }
/// Null if it has none.
inline AutogradSlot* slot_of(const Tensor& tensor) {
  return static_cast<AutogradSlot*>(TensorInternals::gradient_slot(tensor).get());
}
/// Gives it one if it has none.
AutogradSlot& ensure_slot(Tensor& tensor);
/// The same memory, with no slot.
Tensor bare(const Tensor& tensor);

/// Makes `output` the result at that position of a record.
void set_producer(Tensor& output, std::shared_ptr<Record> producer, size_t position);
/// Notes where the outputs that are floats have come from.
void record(std::shared_ptr<const Signature> signature, std::span<const Tensor> inputs, std::span<Tensor> outputs);

}  // namespace ferrule::train
