#include "train/gradients/rules.h"

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/ml/families.h"
#include "train/step_trace.h"

namespace ferrule::train {

const Tensor& Call::x(size_t index) const {
  static const Tensor& kOmitted = *new Tensor;
  return index < inputs.size() ? inputs[index] : kOmitted;
}

Shape Call::integers(size_t index) const {
  if (!has(index)) return {};
  prepare_to_read(x(index));
  return to_ints(bare(x(index)).to(Device()).contiguous());
}

bool Call::suits_fused_kernels() const {
  return x().size() > 0 && std::ranges::all_of(inputs, [](const Tensor& input) {
           return input.device().is_cpu() && (input.type() == DataType::kFloat32 || !is_float(input.type()));
         });
}

Tensors differentiate_parts(const Backward& b, Tensors (*parts)(const Call&)) {
  Tensors inputs(b.inputs.begin(), b.inputs.end());
  Tensors sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A tensor of its own, in case the same is given twice.
    if (b.wants(i)) sources.push_back(inputs[i] = op("Identity", {inputs[i]}));
  }
  const Tensors outputs = parts({b.operation, inputs, b.outputs.size()});
  Tensors used;
  GradOptions options{.create_graph = true, .allow_unused = true};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_defined(b.gradients[i]) || !outputs[i].requires_grad()) continue;
    used.push_back(outputs[i]);
    options.grad_outputs.push_back(b.gradients[i]);
  }
  const Tensors found = grad(used, sources, options);
  Tensors results;
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) results.push_back(b.wants(i) ? found[next++] : Tensor());
  return results;
}

Tensor resized_at_end(const Tensor& x, const Shape& shape) {
  Shape pads(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) pads.push_back(shape[axis] - x.shape()[axis]);
  return x.shape() == shape ? x : op("Pad", {x, ints(pads)});
}

Tensor Backward::g(size_t index) const {
  return is_defined(gradients[index])
             ? gradients[index]
             : filled(outputs[index].type(), outputs[index].shape(), 0, outputs[index].device());
}

const Gradient* find_gradient(const Operation& operation, size_t num_outputs) {
  static const Gradients& kTable = []() -> Gradients& {
    Gradients& table = *new Gradients;
    for (const auto add :
         {add_attention_gradients, add_einsum_gradients, add_elementwise_gradients, add_layout_gradients,
          add_normalization_gradients, add_gemm_gradients, add_recurrent_gradients, add_reduction_gradients,
          add_resampling_gradients, add_window_gradients, add_indexing_gradients, add_quantization_gradients,
          add_signal_gradients, add_token_mixing_gradients}) {
      add(table);
    }
    return table;
  }();
  const auto found = kTable.find(operation.op_type);
  if (found == kTable.end() || (!operation.domain.empty() && operation.domain != kFusedDomain &&
                                operation.domain != kMlDomain && !is_block_quantized_gemm(operation)))
    return nullptr;
  return num_outputs <= found->second.most_outputs ? &found->second : nullptr;
}

const Gradient& copy_gradient() {
  static const Gradient& kCopy =
      *new Gradient{[](const Backward& b) -> Tensors { return {with_shape(b.g(), b.x().shape()).to(b.x().device())}; }};
  return kCopy;
}

}  // namespace ferrule::train
