#include "core/convert.h"
#include "core/narrow_float.h"
#include "core/tensor_internals.h"
#include "cuda/lowering.h"

namespace ferrule::cuda {
namespace {

// Narrowing the other operand takes a pass of its own, which a small GEMM does not repay.
constexpr size_t kLeastFp16Bytes = size_t{16} << 10;

}  // namespace

bool wants_fp16(const Lowering& lowering) {
  const Constant* const weights = lowering.group.constant(lowering.group.first().input(1));
  return lowering.settings.has_fp16_weights && weights && weights->byte_size() >= kLeastFp16Bytes;
}

PackedWeights::PackedWeights(const Lowering& lowering, const Expression& epilogue, const Axes& order) : order_(order) {
  const NodeGroup& group = lowering.group;
  const Node& product = group.first();
  const Constant* const weights = group.constant(product.input(1));
  const int position = group.position(product.input(1));
  if (!lowering.settings.uploads_weights || weights == nullptr || weights->byte_size() == 0 ||
      position == group.position(product.input(0)) || epilogue.reads_input(position)) {
    return;
  }
  position_ = position;
  const Tensor whole = weights->load();
  Tensor arranged =
      TensorInternals::view(whole, permuted(whole.shape(), order), permuted(whole.strides(), order), 0).contiguous();
  const auto fits_half = [](float value) { return std::abs(value) <= kLargestHalf; };
  if (wants_fp16(lowering) && std::ranges::all_of(arranged.values<float>(), fits_half))
    arranged = converted(arranged, DataType::kFloat16);
  tensor_ = arranged.to(lowering.settings.device);
}

View PackedWeights::view(Binder& binder, int input) const {
  if (position_ < 0) return binder.input(input);
  const Shape& shape = binder.input(input).shape;
  return {binder.constant(tensor_).address, tensor_.type(), shape, strides_in_order(shape, order_)};
}

}  // namespace ferrule::cuda
