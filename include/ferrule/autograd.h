// Gradients, beside Tensor's own `backward` and `grad`.
#pragma once

#include <functional>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

using Tensors = std::vector<Tensor>;
using TensorFunction = std::function<Tensors(const Tensors& inputs)>;

/// Whether operations on this thread record their history. At first they do.
FERRULE_API bool is_grad_enabled();
/// Returns the earlier setting.
FERRULE_API bool set_grad_enabled(bool on);

/// Nothing is recorded on this thread while it lives.
class NoGrad {
 public:
  NoGrad() = default;
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad() { set_grad_enabled(was_enabled_); }

 private:
  bool was_enabled_ = set_grad_enabled(false);
};

struct GradOptions {
  /// One for each output. It may be left out, or be `{}`, for an output of one element.
  Tensors grad_outputs{};
  /// Keeps the history, for another pass.
  bool retain_graph = false;
  /// Also records how the gradients are computed, so that they can be differentiated in their turn.
  bool create_graph = false;
  /// Gives `{}` for an input that the outputs do not depend on, which is otherwise an error.
  bool allow_unused = false;
};

/// The gradient of the sum of the outputs for each input. No tensor's `grad` changes.
FERRULE_API Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
};

/// Compares the whole Jacobian with central differences, for the inputs that require gradients, which must be double.
/// Throws an Error that names the first element on which they differ.
FERRULE_API void gradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options = {});
/// The same for the gradients of the gradients.
FERRULE_API void gradgradcheck(const TensorFunction& function, const Tensors& inputs,
                               const GradcheckOptions& options = {});

}  // namespace ferrule
