#include "batching/batch.h"

#include <algorithm>
#include <cmath>

#include "batching/examples.h"
#include "core/check.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "plan/input_check.h"

namespace ferrule {
namespace {

// How much larger padding may make a batch. It costs less where only attention computes it.
constexpr double kMostGrowth = 1.25;
constexpr double kMostGrowthIfSkipped = 2.5;

// More padding would change the results of a row that has no token, and those at any padded position that are kept.
bool may_be_padded(std::span<const Tensor> tensors, const PaddingRules& padding) {
  const Tensor mask = converted(tensors[padding.inputs.mask], DataType::kFloat32);
  const int64_t length = mask.dim(1);
  if (std::ranges::any_of(padding.inputs.tokens, [&](size_t input) { return tensors[input].dim(1) != length; }))
    return false;
  const bool hides_own_padding = padding.inputs.zeroes_outputs || std::ranges::all_of(padding.token_axes, &Axes::empty);
  for (int64_t row = 0; row < mask.dim(0); ++row) {
    const std::span<const float> values = mask.values<float>().subspan(row * length, length);
    const auto end = std::ranges::find_if(values, [](float value) { return value != 1; });
    if (end == values.begin() || (end != values.end() && !hides_own_padding) ||
        std::any_of(end, values.end(), [](float value) { return value != 0; }))
      return false;
  }
  return true;
}

bool is_finite(const Value& value) {
  if (!is_float(value.tensor().type())) return true;
  const Tensor floats = converted(value.tensor(), DataType::kFloat32);
  return std::ranges::all_of(floats.values<float>(), [](float each) { return std::isfinite(each); });
}

}  // namespace

void WaitingRequest::measure(const CompiledModel& model, const BatchRules& rules) {
  if (inputs.size() != model.inputs.size()) return;
  tensors.resize(inputs.size());
  std::optional<int64_t> common_rows;
  try {
    for (const auto& [name, value] : inputs) {
      const size_t position = model.input_position(name);
      if (position >= tensors.size() || tensors[position].size() > 0) return;
      const Tensor& tensor = tensors[position] = checked_input(model.inputs[position], value).tensor();
      if (tensor.size() == 0 || tensor.device() != Device()) return;
      if (!rules.is_batched[position]) continue;
      if (common_rows.value_or(tensor.dim(0)) != tensor.dim(0)) return;
      common_rows = tensor.dim(0);
    }
    for (const std::string& name : outputs) model.output_position(name);
  } catch (const Error&) {
    return;
  }
  rows = common_rows.value_or(0);
  if (rules.padding && may_be_padded(tensors, *rules.padding)) length = tensors[rules.padding->inputs.mask].dim(1);
}

bool Batch::is_padded(size_t input) const {
  return padding() && (input == padding()->inputs.mask || std::ranges::count(padding()->inputs.tokens, input) > 0);
}

bool Batch::takes(const WaitingRequest& request) const {
  if (requests_.empty()) return true;
  if (rows_ == 0 || request.rows == 0 || rows_ + request.rows > most_rows_ || (length_ > 0) != (request.length > 0))
    return false;
  if (padding()) {
    const auto padded = static_cast<double>((rows_ + request.rows) * std::max(length_, request.length));
    const auto given = static_cast<double>(tokens_ + request.rows * request.length);
    if (padded > given * (padding()->inputs.zeroes_outputs ? kMostGrowthIfSkipped : kMostGrowth)) return false;
  }
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    const Tensor& first = requests_[0].tensors[i];
    const Tensor& other = request.tensors[i];
    const size_t free_axes = is_padded(i) ? 2 : rules_->is_batched[i] ? 1 : 0;
    if (first.type() != other.type() ||
        !std::ranges::equal(std::span(first.shape()).subspan(free_axes), std::span(other.shape()).subspan(free_axes)) ||
        (free_axes == 0 && !starts_with(first, other)))
      return false;
  }
  return true;
}

void Batch::add(WaitingRequest request) {
  rows_ += request.rows;
  length_ = std::max(length_, request.length);
  tokens_ += request.rows * request.length;
  requests_.push_back(std::move(request));
}

Tensor Batch::joined(size_t input) const {
  const Tensor& first = requests_[0].tensors[input];
  if (!rules_->is_batched[input]) return first;
  Shape shape = first.shape();
  shape[0] = rows_;
  if (is_padded(input)) shape[1] = length_;
  const bool is_mask = padding() && input == padding()->inputs.mask;
  Tensor all = is_mask ? Tensor::zeros(first.type(), shape) : Tensor::empty(first.type(), shape);
  const size_t size = element_size(all.type());
  auto* target = mutable_raw_elements<std::byte>(all);
  for (const WaitingRequest& request : requests_) {
    const Tensor& own = request.tensors[input];
    Strides strides = row_major_strides(own.shape());
    copy_strided(own.shape(), size, own.data(), strides, target, all.strides());
    // The last token is repeated, since no other is known to be valid.
    if (is_padded(input) && !is_mask && request.length < length_) {
      const std::byte* const last = raw_elements<std::byte>(own) + (request.length - 1) * strides[1] * size;
      shape[0] = request.rows;
      shape[1] = length_ - request.length;
      strides[1] = 0;
      copy_strided(shape, size, last, strides, target + request.length * all.strides()[1] * size, all.strides());
    }
    target += request.rows * all.strides()[0] * size;
  }
  if (all.type() == DataType::kString) TensorInternals::own_strings(all);
  return all;
}

NamedValues Batch::joined_inputs() const {
  NamedValues inputs;
  for (size_t i = 0; i < model_.inputs.size(); ++i) inputs.emplace_back(model_.inputs[i].name, joined(i));
  return inputs;
}

Tensor Batch::rows_of(const Tensor& result, size_t output, int64_t first_row, const WaitingRequest& request) const {
  check(result.dim(0) == rows_, "an output has other rows than the inputs");
  Shape shape = result.shape();
  shape[0] = request.rows;
  for (const int64_t axis : padding() ? padding()->token_axes[output] : Axes()) {
    check(result.dim(axis) == length_, "an output has other tokens than the inputs");
    shape[axis] = request.length;
  }
  const auto offset = static_cast<int64_t>(first_row * result.strides()[0] * element_size(result.type()));
  return TensorInternals::view(result, shape, result.strides(), offset).clone();
}

std::vector<std::vector<Value>> Batch::split(const std::vector<Value>& results) const {
  std::vector<std::vector<Value>> parts;
  int64_t first_row = 0;
  for (const WaitingRequest& request : requests_) {
    std::vector<Value>& own = parts.emplace_back();
    for (size_t i = 0; i < (request.outputs.empty() ? results.size() : request.outputs.size()); ++i) {
      const size_t output = request.outputs.empty() ? i : model_.output_position(request.outputs[i]);
      own.emplace_back(rows_of(results[output].tensor(), output, first_row, request));
    }
    // A weight of 0 does not take out a NaN that the padding has given rise to.
    if (request.length < length_ && !std::ranges::all_of(own, is_finite)) own.clear();
    first_row += request.rows;
  }
  return parts;
}

}  // namespace ferrule
