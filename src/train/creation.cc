// Tensors of one value, and overwriting a tensor.
#include "core/device_driver.h"
#include "ops/kernel_tools.h"
#include "train/formulas.h"
#include "train/step_trace.h"

namespace ferrule {

Tensor full(const Shape& shape, double value, const TensorOptions& options) {
  Tensor result = Tensor::empty(options.type, shape);
  fill(result, train::scalar_of(options.type, value).data());
  return result.to(options.device).set_requires_grad(options.requires_grad);
}

void assign(const Tensor& target, const Tensor& source) {
  train::StepTrace* const step = train::StepTrace::active();
  check(train::is_defined(target) && (target.is_contiguous() || (step && step->has(target))) &&
            target.type() != DataType::kString,
        "only a contiguous tensor of numbers can be overwritten");
  if (step) return step->overwrite(target, expand(cast(source.detach(), target.type()), target.shape()));
  if (const train::Trace* const trace = train::Trace::active(); trace && (trace->has(target) || trace->has(source))) {
    fail(ErrorCode::kUnsupported,
         "a tensor is overwritten during an export, and the file could not follow that; make a new one instead");
  }
  const NoGrad no_grad;
  // A copy, since the two may overlap.
  const Tensor values =
      train::bare(expand(cast(source.detach(), target.type()), target.shape())).clone().to(target.device());
  Tensor elements = train::bare(target);
  copy_elements(values, elements, [](Device device) -> Queue& { return *DeviceDriver::of(device).default_queue(); });
}

}  // namespace ferrule
