// The typed layers of a Network, each of which is one standard operator.
#include <array>

#include "core/check.h"
#include "ferrule/network.h"

namespace ferrule {
namespace {

std::vector<int64_t> list_of(const Shape& numbers) { return {numbers.begin(), numbers.end()}; }

template <size_t kCount, class Kind>
std::string_view name_of(const std::array<std::string_view, kCount>& names, Kind kind) {
  check(static_cast<size_t>(kind) < kCount, "there is no layer of kind {}", static_cast<int>(kind));
  return names[static_cast<size_t>(kind)];
}

AttributeMap window_attributes(const WindowOptions& window, size_t spatial_axes) {
  AttributeMap attributes;
  std::vector<int64_t> pads = list_of(window.padding);
  if (pads.size() == spatial_axes) pads.insert(pads.end(), window.padding.begin(), window.padding.end());
  if (!pads.empty()) attributes["pads"] = pads;
  if (!window.strides.empty()) attributes["strides"] = list_of(window.strides);
  if (!window.dilations.empty()) attributes["dilations"] = list_of(window.dilations);
  return attributes;
}

}  // namespace

NetworkTensor Network::add_activation(const NetworkTensor& x, Activation kind, std::optional<float> alpha) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "Swish", "Elu", "Softplus", "HardSwish"});
  check(!alpha || kind == Activation::kLeakyRelu || kind == Activation::kElu, "{} has no alpha", name_of(kNames, kind));
  // Spelled out, it can be saved in an opset that other tools read.
  if (kind == Activation::kSilu)
    return add_elementwise(x, add_activation(x, Activation::kSigmoid), Elementwise::kMultiply);
  return add_operator(name_of(kNames, kind), {x}, alpha ? AttributeMap{{"alpha", *alpha}} : AttributeMap())[0];
}

NetworkTensor Network::add_elementwise(const NetworkTensor& a, const NetworkTensor& b, Elementwise kind) {
  static constexpr auto kNames = std::to_array<std::string_view>({"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"});
  return add_operator(name_of(kNames, kind), {a, b})[0];
}

NetworkTensor Network::add_convolution(const NetworkTensor& x, const NetworkTensor& weights, const NetworkTensor& bias,
                                       const WindowOptions& window, int64_t groups) {
  AttributeMap attributes = window_attributes(window, weights.dims().size() - 2);
  attributes["group"] = groups;
  return add_operator("Conv", {x, weights, bias}, attributes)[0];
}

NetworkTensor Network::add_pooling(const NetworkTensor& x, Pooling kind, const Shape& size,
                                   const WindowOptions& window) {
  static constexpr auto kNames = std::to_array<std::string_view>({"MaxPool", "AveragePool"});
  AttributeMap attributes = window_attributes(window, size.size());
  attributes["kernel_shape"] = list_of(size);
  return add_operator(name_of(kNames, kind), {x}, attributes)[0];
}

NetworkTensor Network::add_matrix_product(const NetworkTensor& a, const NetworkTensor& b) {
  return add_operator("MatMul", {a, b})[0];
}

NetworkTensor Network::add_softmax(const NetworkTensor& x, int64_t axis) {
  return add_operator("Softmax", {x}, {{"axis", axis}})[0];
}

NetworkTensor Network::add_layer_normalization(const NetworkTensor& x, const NetworkTensor& scale,
                                               const NetworkTensor& bias, int64_t axis, float epsilon) {
  return add_operator("LayerNormalization", {x, scale, bias}, {{"axis", axis}, {"epsilon", epsilon}})[0];
}

NetworkTensor Network::add_batch_normalization(const NetworkTensor& x, const NetworkTensor& scale,
                                               const NetworkTensor& bias, const NetworkTensor& mean,
                                               const NetworkTensor& variance, float epsilon) {
  return add_operator("BatchNormalization", {x, scale, bias, mean, variance}, {{"epsilon", epsilon}})[0];
}

NetworkTensor Network::add_reshape(const NetworkTensor& x, const Shape& dims) {
  return add_operator("Reshape", {x, add_constant(Tensor::of({std::ssize(dims)}, dims))})[0];
}

NetworkTensor Network::add_concat(const std::vector<NetworkTensor>& parts, int64_t axis) {
  return add_operator("Concat", parts, {{"axis", axis}})[0];
}

}  // namespace ferrule
