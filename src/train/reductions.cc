#include "core/data_type.h"
#include "train/formulas.h"

namespace ferrule {
namespace {

using train::op;

Tensor reduce(std::string_view name, const Tensor& x, const Shape& axes, bool keepdim) {
  return op(name, {x, axes.empty() ? Tensor() : train::ints(axes)}, {{"keepdims", keepdim}});
}

// Sums and products of integers and of truth values are counted in 64 bits.
Tensor widened(const Tensor& x) { return is_float(x.type()) ? x : cast(x, DataType::kInt64); }
Tensor as_floats(const Tensor& x) { return is_float(x.type()) ? x : cast(x, DataType::kFloat32); }

}  // namespace

Tensor sum(const Tensor& x, const Shape& axes, bool keepdim) { return reduce("ReduceSum", widened(x), axes, keepdim); }
Tensor prod(const Tensor& x, const Shape& axes, bool keepdim) {
  return reduce("ReduceProd", widened(x), axes, keepdim);
}
Tensor mean(const Tensor& x, const Shape& axes, bool keepdim) {
  return reduce("ReduceMean", as_floats(x), axes, keepdim);
}
Tensor max(const Tensor& x, const Shape& axes, bool keepdim) { return reduce("ReduceMax", x, axes, keepdim); }
Tensor min(const Tensor& x, const Shape& axes, bool keepdim) { return reduce("ReduceMin", x, axes, keepdim); }

Tensor logsumexp(const Tensor& x, const Shape& axes, bool keepdim) {
  return reduce("ReduceLogSumExp", as_floats(x), axes, keepdim);
}

Tensor argmax(const Tensor& x, int64_t axis, bool keepdim) {
  return op("ArgMax", {x.detach()}, {{"axis", axis}, {"keepdims", keepdim}});
}
Tensor argmin(const Tensor& x, int64_t axis, bool keepdim) {
  return op("ArgMin", {x.detach()}, {{"axis", axis}, {"keepdims", keepdim}});
}

Tensor softmax(const Tensor& x, int64_t axis) { return op("Softmax", {x}, {{"axis", axis}}); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return op("LogSoftmax", {x}, {{"axis", axis}}); }

}  // namespace ferrule
