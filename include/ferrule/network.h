#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/custom_operator.h"
#include "ferrule/error.h"
#include "ferrule/model_info.h"

namespace ferrule {

class Edge;
struct NetworkState;

/// A tensor of a Network that has not been computed. It is a handle, and the default one stands for an omitted input.
class FERRULE_API NetworkTensor {
 public:
  NetworkTensor() = default;

  const std::string& name() const;
  /// Names must be unique within the network.
  void set_name(const std::string& name) const;
  DataType type() const;
  /// A dynamic size is -1. Throws if not even the rank is known.
  Shape dims() const;

  friend bool operator==(const NetworkTensor&, const NetworkTensor&) = default;

 private:
  friend class Network;

  NetworkTensor(std::shared_ptr<NetworkState> network, Edge* edge) : network_(std::move(network)), edge_(edge) {}
  Edge& edge() const;

  std::shared_ptr<NetworkState> network_;
  Edge* edge_ = nullptr;
};

enum class Activation : uint8_t { kRelu, kLeakyRelu, kSigmoid, kTanh, kGelu, kSilu, kElu, kSoftplus, kHardSwish };
enum class Elementwise : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kPower, kMin, kMax };
enum class Pooling : uint8_t { kMax, kAverage };

/// How a window slides. Each list has a number for each spatial axis, or is empty for 1, 0 and 1.
struct WindowOptions {
  Shape strides{};
  /// It may instead have the padding before each axis, and then that after each.
  Shape padding{};
  Shape dilations{};
};

/// A model that is built in code: a graph of ONNX's operators, with its weights. Each call checks the types and shapes
/// that it is given, and leaves the network as it was if it throws.
///
///     Network network;
///     NetworkTensor x = network.add_input("x", DataType::kFloat32, {-1, 3, 4, 4});
///     network.mark_output(network.add_activation(x, Activation::kRelu), "y");
class FERRULE_API Network {
 public:
  /// Its nodes may be of these operators, as well as of the built-in ones.
  explicit Network(std::vector<CustomOperator> operators = {});
  /// Parses an ONNX or engine file. Large weights are read when they are needed, so the file must not be rewritten
  /// while the network lives.
  static Network from_file(const std::filesystem::path& path, std::vector<CustomOperator> operators = {});
  /// The same from a copy of the bytes.
  static Network from_bytes(std::span<const std::byte> bytes, std::vector<CustomOperator> operators = {});
  Network(Network&&) noexcept = default;
  Network& operator=(Network&&) noexcept = default;

  /// A dynamic size is -1.
  NetworkTensor add_input(const std::string& name, DataType type, const Shape& dims);
  /// Keeps a copy of the elements.
  NetworkTensor add_constant(const Tensor& value);

  /// `alpha` is the slope of kLeakyRelu, by default 0.01, or the factor of kElu, by default 1.
  NetworkTensor add_activation(const NetworkTensor& x, Activation kind, std::optional<float> alpha = {});
  /// Both operands are broadcast.
  NetworkTensor add_elementwise(const NetworkTensor& a, const NetworkTensor& b, Elementwise kind);
  /// `x` is [batch, channels, spatial axes...], and `weights` is [outputs, channels / groups, window...].
  NetworkTensor add_convolution(const NetworkTensor& x, const NetworkTensor& weights, const NetworkTensor& bias = {},
                                const WindowOptions& window = {}, int64_t groups = 1);
  NetworkTensor add_pooling(const NetworkTensor& x, Pooling kind, const Shape& size, const WindowOptions& window = {});
  /// As NumPy's `matmul`.
  NetworkTensor add_matrix_product(const NetworkTensor& a, const NetworkTensor& b);
  NetworkTensor add_softmax(const NetworkTensor& x, int64_t axis = -1);
  /// Normalizes over the axes from `axis` on.
  NetworkTensor add_layer_normalization(const NetworkTensor& x, const NetworkTensor& scale,
                                        const NetworkTensor& bias = {}, int64_t axis = -1, float epsilon = 1e-5F);
  NetworkTensor add_batch_normalization(const NetworkTensor& x, const NetworkTensor& scale, const NetworkTensor& bias,
                                        const NetworkTensor& mean, const NetworkTensor& variance,
                                        float epsilon = 1e-5F);
  /// A 0 keeps the size of that axis, and one -1 takes what is left.
  NetworkTensor add_reshape(const NetworkTensor& x, const Shape& dims);
  NetworkTensor add_concat(const std::vector<NetworkTensor>& parts, int64_t axis);
  /// Any operator, in the form of the newest opset. One of another domain is named as in "com.microsoft.FusedConv".
  std::vector<NetworkTensor> add_operator(std::string_view op_type, const std::vector<NetworkTensor>& inputs,
                                          const AttributeMap& attributes = {}, size_t num_outputs = 1);

  /// Any input, weight or result, by name.
  NetworkTensor tensor(std::string_view name) const;
  /// If `name` is not empty, the tensor is given it first.
  void mark_output(const NetworkTensor& tensor, const std::string& name = {});
  void unmark_output(const NetworkTensor& tensor);
  size_t num_inputs() const;
  size_t num_outputs() const;
  NetworkTensor input(size_t index) const;
  NetworkTensor output(size_t index) const;
  ModelMetadata& metadata();

  /// Writes an ONNX file, by default of opset 21 where the operators allow. If that fails, the old file stays whole.
  void save(const std::filesystem::path& path, std::optional<int64_t> opset = {}) const;

 private:
  friend struct NetworkState;

  Edge* edge_of(const NetworkTensor& tensor) const;

  std::shared_ptr<NetworkState> state_;
};

}  // namespace ferrule
