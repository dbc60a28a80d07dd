#include <algorithm>
#include <cmath>

#include "core/data_type.h"
#include "train/dispatch.h"

namespace ferrule {

using train::bare;
using train::is_defined;

namespace {

// All float outputs as one vector of doubles.
Tensor joined_outputs(const TensorFunction& function, const Tensors& inputs) {
  Tensors parts;
  for (const Tensor& output : function(inputs)) {
    if (is_defined(output) && is_float(output.type())) parts.push_back(cast(flatten(output), DataType::kFloat64));
  }
  return parts.empty() ? zeros({0}, {DataType::kFloat64}) : concat(parts);
}

Tensor on_host(const Tensor& tensor) { return bare(tensor).to(Device()).clone(); }

// The outputs while `variable` holds other values.
Tensor outputs_with(const TensorFunction& function, const Tensors& arguments, const Tensor& variable,
                    const Tensor& values) {
  const Tensor original = on_host(variable);
  assign(variable, values);
  Tensor outputs;
  try {
    outputs = on_host(joined_outputs(function, arguments));
  } catch (...) {
    assign(variable, original);  // Not in a destructor, since it can fail too.
    throw;
  }
  assign(variable, original);
  return outputs;
}

// A row for each element of the outputs, with a gradient for each of `variables`. Undefined stands for zeros.
std::vector<Tensors> jacobian(const Tensor& outputs, const Tensors& variables) {
  std::vector<Tensors> rows(outputs.size(), Tensors(variables.size()));
  for (int64_t row = 0; row < outputs.size() && outputs.requires_grad(); ++row) {
    Tensor seed = Tensor::zeros(DataType::kFloat64, outputs.shape());
    seed.mutable_values<double>()[row] = 1;
    rows[row] = grad({outputs}, variables, {.grad_outputs = {seed}, .retain_graph = true, .allow_unused = true});
    for (Tensor& gradient : rows[row]) gradient = is_defined(gradient) ? on_host(gradient) : gradient;
  }
  return rows;
}

}  // namespace

void gradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options) {
  Tensors arguments = inputs;
  Tensors variables;
  std::vector<size_t> positions;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) continue;
    check(inputs[i].type() == DataType::kFloat64, "input {} is {}, but differences need double", i, inputs[i].type());
    // A function may also reach a leaf in another way, as a layer reaches its weights.
    const bool is_writable_leaf = !train::slot_of(inputs[i])->producer && inputs[i].is_contiguous();
    if (!is_writable_leaf) arguments[i] = bare(inputs[i]).clone().set_requires_grad();
    variables.push_back(arguments[i]);
    positions.push_back(i);
  }
  check(!variables.empty(), "no input requires gradients");
  const std::vector<Tensors> rows = jacobian(joined_outputs(function, arguments), variables);

  for (size_t v = 0; v < variables.size(); ++v) {
    const Tensor original = on_host(variables[v]);
    for (int64_t element = 0; element < original.size(); ++element) {
      const auto outputs_at = [&](double shift) {
        Tensor shifted = original.clone();
        shifted.mutable_values<double>()[element] += shift;
        Tensor outputs = outputs_with(function, arguments, variables[v], shifted);
        check(outputs.size() == std::ssize(rows), "the number of output elements changes with element {} of input {}",
              element, positions[v]);
        return outputs;
      };
      const Tensor above = outputs_at(options.eps);
      const Tensor below = outputs_at(-options.eps);
      for (size_t row = 0; row < rows.size(); ++row) {
        const double expected = (above.values<double>()[row] - below.values<double>()[row]) / (2 * options.eps);
        const double computed = is_defined(rows[row][v]) ? rows[row][v].values<double>()[element] : 0;
        check(std::abs(computed - expected) <= options.atol + options.rtol * std::abs(expected),
              "the derivative of output element {} by element {} of input {} is {}, but differences give {}", row,
              element, positions[v], computed, expected);
      }
    }
  }
}

void gradgradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options) {
  const Tensor outputs = joined_outputs(function, inputs);
  // Any weights will do that have no pattern, and the process's random numbers are not ours to use up.
  Tensor weights = Tensor::empty(DataType::kFloat64, outputs.shape());
  double angle = 0;
  for (double& weight : weights.mutable_values<double>()) weight = std::sin(angle += 2.4);
  Tensors arguments = inputs;
  arguments.push_back(weights.to(outputs.device()).set_requires_grad());
  const auto gradients = [&](const Tensors& given) {
    const Tensors own(given.begin(), given.end() - 1);
    Tensors variables;
    std::ranges::copy_if(own, std::back_inserter(variables), &Tensor::requires_grad);
    const Tensor results = joined_outputs(function, own);
    if (!results.requires_grad()) return Tensors();
    return grad({results}, variables, {.grad_outputs = {given.back()}, .create_graph = true, .allow_unused = true});
  };
  gradcheck(gradients, arguments, options);
}

}  // namespace ferrule
