// How each operator is differentiated. A rule is written with ordinary operations, so it runs on every device and can
// be differentiated in its turn. It is traced, and so may depend on shapes, attributes and constants but not on data.
#pragma once

#include <map>

#include "ops/typed_attributes.h"
#include "train/formulas.h"

namespace ferrule::train {

struct Call {
  const Operation& operation;
  std::span<const Tensor> inputs;
  size_t num_outputs = 1;

  const Attributes& attributes() const { return operation.attributes; }
  bool has(size_t index) const { return index < inputs.size() && is_defined(inputs[index]); }
  /// Undefined if it is omitted.
  const Tensor& x(size_t index = 0) const;
  /// The elements of an integer input, which in a rule must be one that decides shapes. Empty if it is omitted.
  Shape integers(size_t index) const;
  /// Whether the CPU's fused gradients could take the inputs: they are floats there, and the first has elements.
  bool suits_fused_kernels() const;
  template <class Typed>
  int64_t axis() const {
    return normalize_axis(attributes().as<Typed>().axis, x().rank());
  }
};

struct Backward : Call {
  const SmallVector<bool>& is_constant;
  const Tensors& outputs;
  const Tensors& gradients;
  const SmallVector<bool>& wanted;

  const Tensor& y() const { return outputs[0]; }
  /// Of an output. It is zeros if nothing has used that.
  Tensor g(size_t index = 0) const;
  bool wants(size_t index) const { return index < wanted.size() && wanted[index]; }
};

/// The floats whose elements a rule reads. Only those are kept for it.
enum Reads : uint8_t { kNothing = 0, kInputs = 1, kOutputs = 2, kBoth = 3 };

/// An operator has a rule, or parts: other operations that run in its place when a history is recorded. With both, the
/// rule is for the calls that `has_rule` accepts.
struct Gradient {
  /// The gradients of the first inputs, where undefined means zero. Broadcast axes are summed over afterwards.
  Tensors (*rule)(const Backward&) = nullptr;
  Reads reads = kNothing;
  Tensors (*parts)(const Call&) = nullptr;
  size_t most_outputs = 1;
  bool (*has_rule)(const Call&) = nullptr;
  bool prefers_parts = false;  ///< They are faster than its kernel on weights that change, even without a history.

  bool runs_as_parts(const Call& call, bool has_history) const {
    return parts && (prefers_parts || (has_history && !(has_rule && has_rule(call))));
  }
};

/// The gradients by way of the operator's parts, for a rule whose fused kernel has no gradient in its turn.
Tensors differentiate_parts(const Backward& b, Tensors (*parts)(const Call&));
/// For an operator that only moves the elements of its first `moved` inputs, by where it sends their numbers.
Tensors traced_back(const Backward& b, size_t moved);
inline Tensor zeros_like(const Tensor& x) { return filled(x.type(), x.shape(), 0, x.device()); }
/// Cuts each axis short, or adds zeros at its end.
Tensor resized_at_end(const Tensor& x, const Shape& shape);
/// The reverse of index_select: sums the slices of `values` into their places along an axis of `shape`.
Tensor index_add(const Shape& shape, int64_t axis, const Tensor& indices, const Tensor& values);

/// Null if the operation has none.
const Gradient* find_gradient(const Operation& operation, size_t num_outputs);
/// Of Tensor's `reshaped`, `clone` and `to`.
const Gradient& copy_gradient();

using Gradients = std::map<std::string_view, Gradient>;

void add_attention_gradients(Gradients& table);
void add_einsum_gradients(Gradients& table);
void add_elementwise_gradients(Gradients& table);
void add_indexing_gradients(Gradients& table);
void add_layout_gradients(Gradients& table);
void add_normalization_gradients(Gradients& table);
void add_gemm_gradients(Gradients& table);
void add_quantization_gradients(Gradients& table);
void add_recurrent_gradients(Gradients& table);
void add_reduction_gradients(Gradients& table);
void add_resampling_gradients(Gradients& table);
void add_signal_gradients(Gradients& table);
void add_token_mixing_gradients(Gradients& table);
void add_window_gradients(Gradients& table);

}  // namespace ferrule::train
