#include "train/gradients/rules.h"

#include "core/convert.h"
#include "ops/fused/fused.h"

namespace ferrule::train {

const Tensor& Call::x(size_t index) const {
  static const Tensor& kOmitted = *new Tensor;
  return index < inputs.size() ? inputs[index] : kOmitted;
}

Shape Call::integers(size_t index) const {
  return has(index) ? to_ints(bare(x(index)).to(Device()).contiguous()) : Shape();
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
         {add_elementwise_gradients, add_layout_gradients, add_normalization_gradients, add_gemm_gradients,
          add_recurrent_gradients, add_reduction_gradients, add_window_gradients}) {
      add(table);
    }
    return table;
  }();
  const auto found = kTable.find(operation.op_type);
  if (found == kTable.end() || (!operation.domain.empty() && operation.domain != kFusedDomain)) return nullptr;
  const Gradient& gradient = found->second;
  try {
    return num_outputs <= gradient.most_outputs && (!gradient.covers || gradient.covers(operation.attributes))
               ? &gradient
               : nullptr;
  } catch (const Error&) {
    return nullptr;  // The attributes are not valid, which running the operation will report.
  }
}

const Gradient& copy_gradient() {
  static const Gradient& kCopy =
      *new Gradient{[](const Backward& b) -> Tensors { return {with_shape(b.g(), b.x().shape()).to(b.x().device())}; }};
  return kCopy;
}

}  // namespace ferrule::train
