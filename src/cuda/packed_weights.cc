#include "core/convert.h"
#include "core/narrow_float.h"
#include "core/tensor_internals.h"
#include "cuda/lowering.h"

namespace ferrule::cuda {

PackedWeights::PackedWeights(const Lowering& lowering, const Expression& epilogue, const Axes& order) : order_(order) {
  const NodeGroup& group = lowering.group;
  const Node& product = group.first();
  const Constant* const weights = group.constant(product.input(1));
  const int position = group.position(product.input(1));
  const GemmPrecision precision = lowering.precision();
  if (precision.is_declared || weights) type_ = precision.operands;
  if (lowering.settings.is_trial || weights == nullptr || weights->byte_size() == 0 ||
      position == group.position(product.input(0)) || epilogue.reads_input(position) ||
      (type_ == DataType::kFloat32 && order == natural_order(order.size()))) {
    return;
  }
  position_ = position;
  const Tensor whole = weights->load();
  const Tensor arranged =
      TensorInternals::view(whole, permuted(whole.shape(), order), permuted(whole.strides(), order), 0).contiguous();
  const auto fits_half = [](float value) { return std::abs(value) <= kLargestHalf; };
  if (type_ == DataType::kFloat16 && !std::ranges::all_of(arranged.values<float>(), fits_half))
    type_ = DataType::kFloat32;
  tensor_ = converted(arranged, type_).to(lowering.settings.device);
}

View PackedWeights::view(Binder& binder, int input) const {
  if (position_ < 0) return stored_as(binder, binder.input(input), type_);
  const Shape& shape = binder.input(input).shape;
  return {binder.constant(tensor_).address, type_, shape, strides_in_order(shape, order_)};
}

View stored_as(Binder& binder, const View& view, DataType type) {
  if (view.type == type) return view;
  // A value that is known now is converted once, and not in each run.
  for (size_t i = 0; i < binder.num_inputs(); ++i) {
    const Tensor* const value = binder.value(i);
    if (value && binder.input(i).address == view.address && binder.input(i).strides == value->strides())
      return {binder.constant(converted(*value, type)).address, type, view.shape, view.strides};
  }
  return binder.derived(view, to_string(type), [&] { return binder.converted(view, type); });
}

}  // namespace ferrule::cuda
