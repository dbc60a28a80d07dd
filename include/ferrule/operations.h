// Operations that run at once, on the engine's own kernels, and record their history. Their names and meanings are
// PyTorch's. A result may share memory with an operand, and need not be contiguous.
#pragma once

#include <concepts>
#include <optional>

#include "ferrule/autograd.h"
#include "ferrule/custom_operator.h"
#include "ferrule/options.h"

namespace ferrule {

/// The threads that an operation may use. 0, as at first, means every CPU that the process may use.
FERRULE_API void set_num_threads(int threads);
FERRULE_API int get_num_threads();
/// How far the GEMMs of operations and of their gradients may round their operands. Weights and results stay floats. At
/// first it is what the variable FERRULE_MATMUL_PRECISION says, or else the highest.
FERRULE_API void set_float32_matmul_precision(MatmulPrecision precision);
FERRULE_API MatmulPrecision get_float32_matmul_precision();

/// Any of ONNX's operators on tensors, in the form of the newest opset. An omitted input is `{}`.
FERRULE_API Tensors call_operator(std::string_view op_type, const Tensors& inputs, const AttributeMap& attributes = {},
                                  size_t num_outputs = 1);

// New tensors.

struct TensorOptions {
  DataType type = DataType::kFloat32;
  Device device{};
  bool requires_grad = false;
};

FERRULE_API Tensor full(const Shape& shape, double value, const TensorOptions& options = {});
inline Tensor zeros(const Shape& shape, const TensorOptions& options = {}) { return full(shape, 0, options); }
inline Tensor ones(const Shape& shape, const TensorOptions& options = {}) { return full(shape, 1, options); }

/// Restarts the process's one sequence of random numbers, which is the same on every device. The seed is at first 0.
FERRULE_API void manual_seed(uint64_t seed);
/// Uniform in [0, 1), normal, and integers in [low, high).
FERRULE_API Tensor rand(const Shape& shape, const TensorOptions& options = {});
FERRULE_API Tensor randn(const Shape& shape, const TensorOptions& options = {});
FERRULE_API Tensor randint(int64_t low, int64_t high, const Shape& shape);
FERRULE_API Tensor randperm(int64_t count);

/// Overwrites the elements of a contiguous tensor, and records nothing. `source` is converted and broadcast.
FERRULE_API void assign(const Tensor& target, const Tensor& source);

// Elementwise. Operands are broadcast, and the narrower type is converted to the wider.

/// A tensor, or a number that takes the type of the other operand.
struct Operand {
  Operand(Tensor tensor) : tensor(std::move(tensor)) {}
  Operand(double number) : number(number) {}
  /// One that a double could not hold becomes a tensor without axes.
  template <std::integral T>
  Operand(T whole) : Operand(static_cast<double>(whole)) {
    if (*number <= -0x1p53 || *number >= 0x1p53)
      *this = Tensor::scalar<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(whole);
  }

  Tensor tensor{};
  std::optional<double> number{};
};

FERRULE_API Tensor add(const Operand& a, const Operand& b);
FERRULE_API Tensor subtract(const Operand& a, const Operand& b);
FERRULE_API Tensor multiply(const Operand& a, const Operand& b);
FERRULE_API Tensor divide(const Operand& a, const Operand& b);
FERRULE_API Tensor pow(const Operand& a, const Operand& b);
FERRULE_API Tensor maximum(const Operand& a, const Operand& b);
FERRULE_API Tensor minimum(const Operand& a, const Operand& b);
FERRULE_API Tensor eq(const Operand& a, const Operand& b);
FERRULE_API Tensor ne(const Operand& a, const Operand& b);
FERRULE_API Tensor lt(const Operand& a, const Operand& b);
FERRULE_API Tensor le(const Operand& a, const Operand& b);
FERRULE_API Tensor gt(const Operand& a, const Operand& b);
FERRULE_API Tensor ge(const Operand& a, const Operand& b);

FERRULE_API Tensor abs(const Tensor& x);
FERRULE_API Tensor cos(const Tensor& x);
FERRULE_API Tensor erf(const Tensor& x);
FERRULE_API Tensor exp(const Tensor& x);
FERRULE_API Tensor log(const Tensor& x);
FERRULE_API Tensor neg(const Tensor& x);
FERRULE_API Tensor relu(const Tensor& x);
FERRULE_API Tensor sigmoid(const Tensor& x);
FERRULE_API Tensor sin(const Tensor& x);
FERRULE_API Tensor softplus(const Tensor& x);
FERRULE_API Tensor sqrt(const Tensor& x);
FERRULE_API Tensor square(const Tensor& x);
FERRULE_API Tensor tan(const Tensor& x);
FERRULE_API Tensor tanh(const Tensor& x);
FERRULE_API Tensor elu(const Tensor& x, double alpha = 1);
FERRULE_API Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
FERRULE_API Tensor gelu(const Tensor& x, bool approximates_with_tanh = false);
FERRULE_API Tensor clip(const Tensor& x, std::optional<double> low, std::optional<double> high);
FERRULE_API Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
FERRULE_API Tensor cast(const Tensor& x, DataType type);

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

// Along axes, which may be negative. An empty list means all.

FERRULE_API Tensor sum(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
FERRULE_API Tensor mean(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
FERRULE_API Tensor prod(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
FERRULE_API Tensor logsumexp(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
/// Equal extremes share the gradient evenly.
FERRULE_API Tensor max(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
FERRULE_API Tensor min(const Tensor& x, const Shape& axes = {}, bool keepdim = false);
FERRULE_API Tensor argmax(const Tensor& x, int64_t axis, bool keepdim = false);
FERRULE_API Tensor argmin(const Tensor& x, int64_t axis, bool keepdim = false);
FERRULE_API Tensor softmax(const Tensor& x, int64_t axis = -1);
FERRULE_API Tensor log_softmax(const Tensor& x, int64_t axis = -1);

FERRULE_API Tensor matmul(const Tensor& a, const Tensor& b);

// Rearranging.

/// One -1 takes what is left.
FERRULE_API Tensor reshape(const Tensor& x, const Shape& shape);
/// The same, but it throws where that would take a copy.
FERRULE_API Tensor view(const Tensor& x, const Shape& shape);
FERRULE_API Tensor flatten(const Tensor& x, int64_t first_axis = 0, int64_t last_axis = -1);
FERRULE_API Tensor expand_dims(const Tensor& x, int64_t axis);
/// Drops those of the axes that have the size 1. An empty list means all.
FERRULE_API Tensor squeeze(const Tensor& x, const Shape& axes = {});
/// Broadcasts. A -1 keeps the size.
FERRULE_API Tensor expand(const Tensor& x, const Shape& shape);
FERRULE_API Tensor transpose(const Tensor& x, int64_t axis = -2, int64_t other_axis = -1);
FERRULE_API Tensor permute(const Tensor& x, const Shape& order);
/// As Python's `start:end:step`.
FERRULE_API Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
/// The elements at one index of an axis, without that axis.
FERRULE_API Tensor select(const Tensor& x, int64_t axis, int64_t index);
/// The axis is replaced by those of `indices`.
FERRULE_API Tensor index_select(const Tensor& x, int64_t axis, const Tensor& indices);
/// `indices` has the rank of `x`, and gives each element's index on the axis.
FERRULE_API Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices);
FERRULE_API Tensor concat(const Tensors& parts, int64_t axis = 0);
FERRULE_API Tensor stack(const Tensors& parts, int64_t axis = 0);
FERRULE_API Tensors split(const Tensor& x, const Shape& sizes, int64_t axis = 0);
/// Into at most `count` parts of one size, of which the last may be smaller.
FERRULE_API Tensors chunk(const Tensor& x, int64_t count, int64_t axis = 0);
/// `select` at each index.
FERRULE_API Tensors unbind(const Tensor& x, int64_t axis = 0);

}  // namespace ferrule
