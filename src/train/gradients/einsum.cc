// The gradient of an Einsum for one operand is an Einsum of the others with the result's gradient.
#include <algorithm>

#include "ops/einsum.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensor identity_matrix(int64_t size, const Tensor& like) {
  const Tensor numbers = ints(natural_order(size));
  return cast(eq(expand_dims(numbers, 1), numbers), like.type()).to(like.device());
}

Tensor of_operand(const Backward& b, const SpelledEinsum& einsum, size_t index) {
  const Tensor& x = b.x(index);
  std::string equation = einsum.output;
  Tensors operands{b.g()};
  const auto add = [&](const std::string& labels, const Tensor& operand) {
    equation += "," + labels;
    operands.push_back(operand);
  };
  for (size_t i = 0; i < b.inputs.size(); ++i) {
    if (i != index) add(einsum.inputs[i], b.x(i));
  }
  std::string spare = einsum.spare_labels;
  std::string labels;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const char label = einsum.inputs[index][axis];
    if (labels.find(label) != std::string::npos) {
      // The operand is read along a diagonal.
      check(!spare.empty(), "the gradient of this Einsum would need too many labels");
      labels += spare.back();
      spare.pop_back();
      add({label, labels.back()}, identity_matrix(x.dim(axis), x));
      continue;
    }
    if (equation.find(label) == std::string::npos) add({label}, filled(x.type(), {1}, 1, x.device()));
    labels += label;
  }
  const Tensor sums = run({"Einsum", {{"equation", equation + "->" + labels}}}, operands)[0];
  // Either side may have been broadcast along an axis.
  Shape kept = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) kept[axis] = std::min(kept[axis], sums.dim(axis));
  return x.size() == 0 ? filled(x.type(), x.shape(), 0, x.device()) : expand(sum_to(sums, kept), x.shape());
}

Tensors contracted(const Backward& b) {
  std::vector<int64_t> ranks;
  for (const Tensor& input : b.inputs) ranks.push_back(input.rank());
  const SpelledEinsum einsum = spell_out_einsum(b.attributes(), ranks);
  Tensors results;
  for (size_t i = 0; i < b.inputs.size(); ++i) results.push_back(b.wants(i) ? of_operand(b, einsum, i) : Tensor());
  return results;
}

}  // namespace

void add_einsum_gradients(Gradients& table) { table["Einsum"] = {contracted, kInputs}; }

}  // namespace ferrule::train
