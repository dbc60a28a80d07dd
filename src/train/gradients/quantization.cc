// The scales of quantization. Values pass it by kStraightThrough, which is elementwise.
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensors of_scale(const Backward& b) {
  if (b.wants(0)) fail(ErrorCode::kUnsupported, "quantized values have no gradient");
  const Tensor& scale = b.x(1);
  const Tensor terms = b.g() * op("DequantizeLinear", {b.x(0), zeros_like(scale) + 1, b.x(2)}, b.attributes());
  if (scale.size() == 1) return {{}, with_shape(sum(terms), scale.shape())};
  const int64_t axis = b.axis<DequantizeAttributes>();
  const int64_t block = b.attributes().as<DequantizeAttributes>().block_size;
  if (block == 0) return {{}, sum(flatten(transpose(expand_dims(terms, -1), 0, axis), 1), {1})};
  Shape shape = terms.shape();
  shape[axis] = scale.dim(axis) * block;
  const Tensor whole_blocks = resized_at_end(terms, shape);
  shape[axis] = block;
  shape.insert(shape.begin() + axis, scale.dim(axis));
  return {{}, sum(with_shape(whole_blocks, shape), {axis + 1})};
}

// The scale is a 255th of the range of the values and 0.
Tensors of_dynamic_range(const Backward& b) {
  const auto shares = [](const Tensor& x) {
    const Tensor is_extreme = cast(op("And", {eq(x, max(x)), x > 0}), x.type());
    return is_extreme / maximum(sum(is_extreme), 1);
  };
  return {b.g(1) / UINT8_MAX * (shares(b.x().detach()) - shares(-b.x().detach()))};
}

}  // namespace

void add_quantization_gradients(Gradients& table) {
  table["DequantizeLinear"] = {of_scale, kInputs};
  table["DynamicQuantizeLinear"] = {.rule = of_dynamic_range, .reads = kInputs, .most_outputs = 3};
}

}  // namespace ferrule::train
