// What classifiers and regressors share: rows of features go in, and scores and labels come out.
#pragma once

#include "ops/kernel_context.h"
#include "ops/shape_context.h"

namespace ferrule {

/// The first of these attributes that holds any values, whether a list or a tensor, as a vector. Without one, the
/// result has type kUndefined and no elements.
Tensor list_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names);
/// The same as doubles.
std::vector<double> real_list(const Attributes& attributes, std::initializer_list<std::string_view> names);
/// A classifier's labels, which are integers or strings. Throws if there are none.
Tensor class_labels(const Attributes& attributes);

/// Checks that input 0 is a row of numbers or a matrix of such rows, and returns their count and their length.
std::pair<Dim, Dim> feature_matrix(const ShapeContext& context);
/// The rows of input 0, as a matrix of `type`.
Tensor feature_matrix(KernelContext& context, DataType type);

/// Sets the outputs of a regressor, or of a classifier if `labels` is not null, and returns the number of features.
Dim set_prediction_outputs(ShapeContext& context, const Tensor* labels, int64_t scores);

/// Numbered as in TreeEnsemble.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

/// Reads the attribute as a name.
PostTransform post_transform_of(const Attributes& attributes);

/// The results for all rows while they are computed. Different rows may be written from different threads.
class Predictions {
 public:
  /// `labels` is null for a regressor. The scores start as zeros.
  Predictions(KernelContext& context, const Tensor* labels, int64_t scores);

  std::span<double> scores(int64_t row) const { return scores_.subspan(row * width_, width_); }
  /// Labels the row with a class, by default that of its highest score, and then transforms its scores.
  void finish_row(int64_t row, PostTransform transform, std::optional<int64_t> chosen_class = {}) const;
  /// Writes the scores to their output.
  void store();

 private:
  KernelContext& context_;
  const Tensor* labels_;
  std::byte* label_output_;
  int64_t width_;
  std::span<double> scores_;
};

}  // namespace ferrule
