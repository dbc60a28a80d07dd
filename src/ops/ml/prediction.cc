#include "ops/ml/prediction.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/scalar_math.h"

namespace ferrule {
namespace {

// The inverse of the standard normal distribution function.
double probit(double p) {
  if (!(p > 0 && p < 1)) return p == 0 || p == 1 ? std::copysign(INFINITY, p - 0.5) : NAN;
  if (p > 0.5) return -probit(1 - p);
  // Newton's method on the logarithm, which is concave, climbs to the root from this bound below it.
  constexpr int kSteps = 8;
  double x = -std::sqrt(-2 * std::log(p));
  for (int step = 0; step < kSteps; ++step) {
    const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    x -= std::log(below / p) * below / density;
  }
  return x;
}

void softmax(std::span<double> scores, bool keep_zeros) {
  const double peak = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = keep_zeros && score == 0 ? 0 : std::exp(score - peak);
  if (total == 0) return;
  for (double& score : scores) score /= total;
}

}  // namespace

Tensor list_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  const auto as_vector = []<class T>(const T& content) -> Tensor {
    if constexpr (std::is_same_v<T, Tensor>) {
      return content.reshaped({content.size()});
    } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
      return Tensor::of({std::ssize(content)}, content);
    } else {
      fail(ErrorCode::kInvalidModel, "an attribute that must be a list or a tensor is neither");
    }
  };
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes.find(name);
    if (attribute == nullptr) continue;
    if (Tensor list = std::visit(as_vector, attribute->content); list.size() > 0) return list;
  }
  return {};
}

std::vector<double> real_list(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  const Tensor list = list_attribute(attributes, names);
  std::vector<double> values(list.size());
  convert(list.data(), list.type(), values.data(), DataType::kFloat64, list.size());
  return values;
}

Tensor class_labels(const Attributes& attributes) {
  Tensor labels = list_attribute(attributes, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
  if (labels.size() == 0) fail(ErrorCode::kInvalidModel, "it has no class labels");
  return labels;
}

std::pair<Dim, Dim> feature_matrix(const ShapeContext& context) {
  require_class(context, 0, kNumbers);
  if (!context.input(0).shape) return {};
  const Dims& shape = context.shape(0);
  check(shape.size() == 1 || shape.size() == 2, "the features must have rank 1 or 2, but their shape is {}", shape);
  return {shape.size() == 2 ? shape[0] : 1, shape.back()};
}

Tensor feature_matrix(KernelContext& context, DataType type) {
  const Tensor x = context.scratch_converted(context.input(0), type);
  return x.reshaped({x.rank() == 2 ? x.dim(0) : 1, x.dim(-1)});
}

Dim set_prediction_outputs(ShapeContext& context, const Tensor* labels, int64_t scores) {
  const auto [rows, features] = feature_matrix(context);
  if (labels) context.output(0) = {.type = labels->type(), .shape = Dims{rows}};
  context.output(labels ? 1 : 0) = {.type = DataType::kFloat32, .shape = Dims{rows, scores}};
  return features;
}

PostTransform post_transform_of(const Attributes& attributes) {
  return static_cast<PostTransform>(
      attributes.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Predictions::Predictions(KernelContext& context, const Tensor* labels, int64_t scores)
    : context_(context),
      labels_(labels),
      label_output_(labels ? mutable_raw_elements<std::byte>(context.output(0)) : nullptr),
      width_(scores),
      scores_(context.scratch<double>(checked_multiply(context.output(0).dim(0), scores))) {
  std::ranges::fill(scores_, 0);
}

void Predictions::finish_row(int64_t row, PostTransform transform, std::optional<int64_t> chosen_class) const {
  const std::span<double> values = scores(row);
  if (labels_) {
    const size_t size = element_size(labels_->type());
    const int64_t index = chosen_class ? *chosen_class : std::ranges::max_element(values) - values.begin();
    std::copy_n(raw_elements<std::byte>(*labels_) + index * size, size, label_output_ + row * size);
  }
  switch (transform) {
    case PostTransform::kNone: break;
    case PostTransform::kSoftmax: softmax(values, false); break;
    case PostTransform::kSoftmaxZero: softmax(values, true); break;
    case PostTransform::kLogistic: std::ranges::transform(values, values.begin(), sigmoid<double>); break;
    case PostTransform::kProbit: std::ranges::transform(values, values.begin(), probit); break;
  }
}

void Predictions::store() {
  const size_t index = labels_ ? 1 : 0;
  if (!context_.has_output(index)) return;
  Tensor& y = context_.output(index);
  convert(scores_.data(), DataType::kFloat64, y.mutable_data(), y.type(), y.size());
}

}  // namespace ferrule
