// Linear models and support vector machines.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/ml/families.h"
#include "ops/ml/prediction.h"
#include "ops/scalar_math.h"

namespace ferrule {
namespace {

using Row = std::span<const double>;

// Rows of weights, each of which is compared with a row of features by a kernel function.
class KernelRows {
 public:
  KernelRows(const Attributes& attributes, std::string_view name, int64_t count)
      : values_(real_list(attributes, {name})),
        count_(count),
        kind_(static_cast<Kind>(attributes.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}))) {
    check(count > 0 && std::ssize(values_) % count == 0, "attribute '{}' does not hold {} rows", name, count);
    const std::span<const float> given = attributes.reals("kernel_params");
    std::copy_n(given.begin(), std::min(given.size(), parameters_.size()), parameters_.begin());
  }

  int64_t count() const { return count_; }
  std::span<const double> values() const { return values_; }
  int64_t features() const { return std::ssize(values_) / count_; }

  void compare(Row x, std::span<double> results) const {
    for (int64_t i = 0; i < count_; ++i) results[i] = kernel(x, values_.data() + i * x.size());
  }

 private:
  enum class Kind : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };

  double kernel(Row x, const double* row) const {
    const auto [gamma, offset, degree] = parameters_;
    if (kind_ == Kind::kRadial) {
      return std::exp(
          -gamma * sum_in_vectors<double>(std::ssize(x), [=](int64_t i) { return (x[i] - row[i]) * (x[i] - row[i]); }));
    }
    const double dot = sum_in_vectors<double>(std::ssize(x), [=](int64_t i) { return x[i] * row[i]; });
    if (kind_ == Kind::kLinear) return dot;
    return kind_ == Kind::kPolynomial ? std::pow(gamma * dot + offset, degree) : std::tanh(gamma * dot + offset);
  }

  std::vector<double> values_;
  int64_t count_;
  Kind kind_;
  std::array<double, 3> parameters_{};
};

// Each model below turns the comparisons of a row of features into its scores, and may choose the class.
struct KernelModel {
  KernelModel(const Attributes& attributes, Tensor labels, KernelRows rows, int64_t scores)
      : labels(std::move(labels)), rows(std::move(rows)), scores(scores), transform(post_transform_of(attributes)) {}

  const Tensor* class_labels() const { return labels.size() > 0 ? &labels : nullptr; }

  Tensor labels;
  KernelRows rows;
  int64_t scores;
  int64_t work = 0;  // The doubles that it needs after the comparisons.
  PostTransform transform;
};

// The attribute 'multi_class' says how a classifier was trained. Its effect on the scores is the post-transform.
struct LinearModel : KernelModel {
  LinearModel(const Attributes& attributes, bool classifies)
      : LinearModel(attributes, classifies ? ferrule::class_labels(attributes) : Tensor(),
                    attributes.reals("intercepts")) {}

  LinearModel(const Attributes& attributes, const Tensor& labels, std::span<const float> given)
      : KernelModel(attributes, labels, {attributes, "coefficients", count_rows(attributes, labels, std::ssize(given))},
                    labels.size() > 0 ? labels.size() : count_attribute(attributes, "targets", 1)),
        intercepts(given.begin(), given.end()) {
    check(given.empty() || std::ssize(given) == rows.count(), "there are {} intercepts for {} scores", given.size(),
          scores);
    intercepts.resize(rows.count());
  }

  // Two classes may share one row.
  static int64_t count_rows(const Attributes& attributes, const Tensor& labels, int64_t intercepts) {
    if (labels.size() == 0) return count_attribute(attributes, "targets", 1);
    return labels.size() == 2 && intercepts == 1 ? 1 : labels.size();
  }

  std::optional<int64_t> score(std::span<double> products, std::span<double> results) const {
    std::ranges::transform(products, intercepts, results.end() - rows.count(), std::plus());
    if (rows.count() < scores) results[0] = -results[1];
    return {};
  }

  std::vector<double> intercepts;
};

struct SvmRegressor : KernelModel {
  explicit SvmRegressor(const Attributes& attributes) : SvmRegressor(attributes, attributes.integer("n_supports", 0)) {}

  // Without support vectors, the coefficients are the one row.
  SvmRegressor(const Attributes& attributes, int64_t vectors)
      : KernelModel(attributes, {},
                    {attributes, vectors > 0 ? "support_vectors" : "coefficients", std::max<int64_t>(vectors, 1)}, 1),
        coefficients(vectors > 0 ? real_list(attributes, {"coefficients"}) : std::vector{1.0}),
        offsets(real_list(attributes, {"rho"})),
        gives_sign(attributes.flag("one_class")) {
    check(std::ssize(coefficients) == rows.count() && offsets.size() == 1,
          "it needs a coefficient for each vector, and one rho");
  }

  std::optional<int64_t> score(std::span<double> kernels, std::span<double> results) const {
    results[0] = std::inner_product(kernels.begin(), kernels.end(), coefficients.begin(), offsets[0]);
    if (gives_sign) results[0] = results[0] > 0 ? 1 : -1;
    return {};
  }

  std::vector<double> coefficients;
  std::vector<double> offsets;
  bool gives_sign;
};

// The probabilities of classes that best fit those of each class against each other: the second method of Wu, Lin and
// Weng (2004). It stops where LIBSVM does, since models are calibrated with that. Overwrites `pairwise`.
void couple_probabilities(std::span<double> pairwise, std::span<double> p, std::span<double> gradient) {
  const size_t n = p.size();
  const std::span<double> q = pairwise;
  for (size_t i = 0; i < n; ++i) {
    q[i * n + i] = 0;
    for (size_t j = 0; j < n; ++j) q[i * n + i] += j == i ? 0 : pairwise[j * n + i] * pairwise[j * n + i];
  }
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < i; ++j) q[i * n + j] = q[j * n + i] = -pairwise[i * n + j] * pairwise[j * n + i];
  }
  const auto objective = [&] {
    for (size_t i = 0; i < n; ++i) gradient[i] = std::inner_product(p.begin(), p.end(), &q[i * n], 0.0);
    return std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0);
  };
  std::ranges::fill(p, 1 / static_cast<double>(n));
  for (size_t sweep = 0; sweep < std::max<size_t>(100, n); ++sweep) {
    double value = objective();
    if (std::ranges::all_of(gradient, [&](double g) { return std::abs(g - value) < 0.005 / static_cast<double>(n); }))
      return;
    for (size_t i = 0; i < n; ++i) {
      const double change = (value - gradient[i]) / q[i * n + i];
      const double total = 1 + change;
      p[i] += change;
      value = (value + change * (change * q[i * n + i] + 2 * gradient[i])) / (total * total);
      for (size_t j = 0; j < n; ++j) {
        gradient[j] = (gradient[j] + change * q[i * n + j]) / total;
        p[j] /= total;
      }
    }
  }
}

// With support vectors, each pair of classes has a decision function, and the class that wins most pairs is chosen.
// Without them, each class has a row of coefficients.
struct SvmClassifier : KernelModel {
  explicit SvmClassifier(const Attributes& attributes)
      : SvmClassifier(attributes, ferrule::class_labels(attributes), vector_starts(attributes)) {}

  SvmClassifier(const Attributes& attributes, const Tensor& labels, const Shape& starts)
      : KernelModel(attributes, labels,
                    {attributes, starts.back() > 0 ? "support_vectors" : "coefficients",
                     starts.back() > 0 ? starts.back() : labels.size()},
                    labels.size()),
        starts(starts),
        coefficients(real_list(attributes, {"coefficients"})),
        offsets(real_list(attributes, {"rho"})),
        slopes(real_list(attributes, {"prob_a"})),
        shifts(real_list(attributes, {"prob_b"})) {
    check(!offsets.empty(), "attribute 'rho' is missing");
    if (starts.back() == 0) return;
    const int64_t classes = labels.size();
    const int64_t pairs = classes * (classes - 1) / 2;
    check(std::ssize(starts) == classes + 1 && std::ssize(offsets) == pairs &&
              std::ssize(coefficients) == (classes - 1) * rows.count() && slopes.size() == shifts.size() &&
              (slopes.empty() || std::ssize(slopes) == pairs),
          "its attributes do not fit {} classes and {} support vectors", classes, rows.count());
    if (slopes.empty() && classes > 2) scores = pairs;
    work = classes + classes * classes;
  }

  static Shape vector_starts(const Attributes& attributes) {
    Shape starts{0};
    for (const int64_t count : attributes.integers("vectors_per_class")) {
      check(count >= 0, "a class has {} support vectors", count);
      starts.push_back(checked_add(starts.back(), count));
    }
    return starts;
  }

  // What the vectors of class `own` add to the decision between it and `other`.
  double support(Row kernels, int64_t own, int64_t other) const {
    const double* const row = coefficients.data() + (other > own ? other - 1 : other) * rows.count();
    return std::inner_product(row + starts[own], row + starts[own + 1], kernels.begin() + starts[own], 0.0);
  }

  std::optional<int64_t> score(std::span<double> kernels, std::span<double> results) const {
    if (starts.back() == 0) {
      std::ranges::transform(kernels, results.begin(), [&](double product) { return product + offsets[0]; });
      return {};
    }
    constexpr double kLeastProbability = 1e-7;
    const int64_t classes = labels.size();
    const std::span<double> wins = kernels.subspan(rows.count(), classes);
    const std::span<double> pairwise = kernels.last(classes * classes);
    std::ranges::fill(wins, 0);
    for (int64_t i = 0, pair = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j, ++pair) {
        const double decision = support(kernels, i, j) + support(kernels, j, i) + offsets[pair];
        ++wins[decision > 0 ? i : j];
        if (slopes.empty()) {
          results[pair] = decision;
          continue;
        }
        pairwise[i * classes + j] =
            std::clamp(sigmoid(-(decision * slopes[pair] + shifts[pair])), kLeastProbability, 1 - kLeastProbability);
        pairwise[j * classes + i] = 1 - pairwise[i * classes + j];
      }
    }
    const int64_t winner = std::ranges::max_element(wins) - wins.begin();
    if (!slopes.empty()) {
      couple_probabilities(pairwise, results, wins);
    } else if (classes == 2) {
      results[1] = std::exchange(results[0], -results[0]);
    }
    return winner;
  }

  Shape starts;  // Of each class's support vectors, and their end.
  std::vector<double> coefficients;
  std::vector<double> offsets;
  std::vector<double> slopes;
  std::vector<double> shifts;
};

template <class Model>
void model_rule(ShapeContext& context) {
  const auto& model = context.prepared<Model>();
  const Dim features = set_prediction_outputs(context, model.class_labels(), model.scores);
  check(!differs(features, model.rows.features()), "the model takes {} features, but there are {}",
        model.rows.features(), features);
}

template <class Model>
void model_kernel(KernelContext& context) {
  const auto& model = context.prepared<Model>();
  const Tensor x = feature_matrix(context, DataType::kFloat64);
  const int64_t features = x.dim(1);
  Predictions predictions(context, model.class_labels(), model.scores);
  const WorkerScratch<double> work(context, model.rows.count() + model.work);
  for_each_item(context, x.dim(0), model.rows.count() * features, [&](int64_t row, int worker) {
    model.rows.compare(x.values<double>().subspan(row * features, features), work[worker]);
    predictions.finish_row(row, model.transform, model.score(work[worker], predictions.scores(row)));
  });
  predictions.store();
}

// A linear model of floats is a GEMM, and some steps that the standard has.
bool is_plain_gemm(const Node& node) {
  const auto& model = *static_cast<const LinearModel*>(node.prepared.get());
  const ValueInfo& x = node.input(0)->info;
  return x.type == DataType::kFloat32 && x.rank() == 2 && x.dim(1) == model.rows.features() &&
         model.rows.features() > 0 && model.transform != PostTransform::kSoftmaxZero &&
         model.transform != PostTransform::kProbit;
}

std::vector<Edge*> expand_linear_model(const GraphBuilder& build, const Node& node) {
  const auto& model = *static_cast<const LinearModel*>(node.prepared.get());
  const auto floats = [&](const Shape& shape, std::span<const double> values) {
    return build.constant(converted(Tensor::of(shape, values), DataType::kFloat32));
  };
  const int64_t count = model.rows.count();
  Edge* scores = build.op(
      "Gemm",
      {node.input(0), floats({count, model.rows.features()}, model.rows.values()), floats({count}, model.intercepts)},
      {{"transB", 1}});
  if (count < model.scores) scores = build.op("Concat", {build.op("Neg", {scores}), scores}, {{"axis", 1}});
  Edge* const transformed =
      model.transform == PostTransform::kNone
          ? scores
          : build.op(model.transform == PostTransform::kSoftmax ? "Softmax" : "Sigmoid", {scores});
  if (!model.class_labels()) return {transformed};
  return {
      build.op("Gather", {build.constant(model.labels), build.op("ArgMax", {scores}, {{"axis", 1}, {"keepdims", 0}})}),
      transformed};
}

template <class Model, auto... kArguments>
void add_model(Registry& registry, std::string_view name, Arity outputs, std::string_view attributes) {
  constexpr bool kIsLinear = std::is_same_v<Model, LinearModel>;
  registry.add({.domain = kMlDomain,
                .name = name,
                .outputs = outputs,
                .attributes = attributes,
                .shape_rule = model_rule<Model>,
                .kernel = model_kernel<Model>,
                .traits = kPerSample,
                .prepare = prepare_as<Model, kArguments...>,
                .expand = kIsLinear ? expand_linear_model : nullptr,
                .needs_expansion = kIsLinear ? is_plain_gemm : nullptr});
}

}  // namespace

void add_linear_ops(Registry& registry) {
  add_model<LinearModel, true>(
      registry, "LinearClassifier", {1, 2},
      "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform");
  add_model<LinearModel, false>(registry, "LinearRegressor", 1, "coefficients intercepts post_transform targets");
  add_model<SvmClassifier>(registry, "SVMClassifier", {1, 2},
                           "classlabels_ints classlabels_strings coefficients kernel_params kernel_type "
                           "post_transform prob_a prob_b rho support_vectors vectors_per_class");
  add_model<SvmRegressor>(registry, "SVMRegressor", 1,
                          "coefficients kernel_params kernel_type n_supports one_class post_transform rho "
                          "support_vectors");
}

}  // namespace ferrule
