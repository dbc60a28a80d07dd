// Operators that select and rescale features.
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/ml/families.h"
#include "ops/ml/prediction.h"
#include "ops/scalar_math.h"

namespace ferrule {
namespace {

// A constant of `type` from a list of one value for each feature, or of one for all.
Edge* per_feature(const GraphBuilder& build, const Tensor& list, DataType type) {
  return build.constant(converted(list.size() == 1 ? list.reshaped({}) : list, type));
}

void extractor_rule(ShapeContext& context) {
  require_type(context, 1, {DataType::kInt64});
  Dims shape = shape_of_least_rank(context, 0, 1);
  if (shape.size() == 1) shape.insert(shape.begin(), 1);
  shape.back() = context.input(1).shape ? product(context.shape(1)) : Dim();
  context.set_shape(0, std::move(shape));
}

void extractor_kernel(KernelContext& context) {
  Tensor& y = context.output();
  const int64_t features = context.input(0).dim(-1);
  const std::span<const int64_t> indices = context.input(1).values<int64_t>();
  for (const int64_t index : indices)
    check(index >= 0 && index < features, "there is no feature {} among {}", index, features);
  Tensor rows = y.reshaped({y.size() / y.dim(-1), y.dim(-1)});
  remap(context, context.input(0).reshaped({rows.dim(0), features}), rows, nullptr,
        [&](size_t axis, int64_t index) { return axis == 1 ? indices[index] : index; });
}

std::vector<Edge*> expand_binarizer(const GraphBuilder& build, const Node& node) {
  Edge* x = node.input(0);
  const DataType type = is_float(x->info.type) ? x->info.type : DataType::kFloat64;
  Edge* above = build.op("Greater", {build.cast(x, type), build.scalar(type, node.attributes.real("threshold", 0))});
  return {build.cast(above, x->info.type)};
}

std::vector<Edge*> expand_imputer(const GraphBuilder& build, const Node& node) {
  Edge* x = node.input(0);
  const DataType type = x->info.type;
  const Tensor values =
      list_attribute(node.attributes, {is_float(type) ? "imputed_value_floats" : "imputed_value_int64s"});
  check(values.size() > 0, "it has no values to impute for {}", type);
  const Tensor marker = is_float(type) ? Tensor::scalar(node.attributes.real("replaced_value_float", 0))
                                       : Tensor::scalar(node.attributes.integer("replaced_value_int64", 0));
  Edge* missing =
      std::isnan(to_double(marker)) ? build.op("IsNaN", {x}) : build.op("Equal", {x, per_feature(build, marker, type)});
  return {build.op("Where", {missing, per_feature(build, values, type), x})};
}

std::vector<Edge*> expand_scaler(const GraphBuilder& build, const Node& node) {
  const DataType type = node.input(0)->info.type == DataType::kFloat64 ? DataType::kFloat64 : DataType::kFloat32;
  Edge* y = build.cast(node.input(0), type);
  for (const auto& [attribute, op_type] : {std::pair("offset", "Sub"), std::pair("scale", "Mul")}) {
    const Tensor list = list_attribute(node.attributes, {attribute});
    if (list.size() > 0) y = build.op(op_type, {y, per_feature(build, list, type)});
  }
  return {build.cast(y, DataType::kFloat32)};
}

// Each input is cut or padded to its stated width.
std::vector<Edge*> expand_feature_vectorizer(const GraphBuilder& build, const Node& node) {
  const std::span<const int64_t> widths = node.attributes.integers("inputdimensions");
  check(widths.size() == node.inputs().size(), "there are {} widths for {} inputs", widths.size(),
        node.inputs().size());
  std::vector<Edge*> parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    check(node.input(i) && widths[i] >= 0, "input {} is missing or has a negative width", i);
    Edge* x = build.cast(node.input(i), DataType::kFloat32);
    Edge* rows = build.op("Flatten", {x}, {{"axis", node.input(i)->info.rank().value_or(1) > 1 ? 1 : -1}});
    Edge* excess = build.op("Sub", {build.ints({widths[i]}), build.op("Shape", {rows}, {{"start", 1}})});
    parts.push_back(build.op("Pad", {rows, build.op("Concat", {build.ints({0, 0, 0}), excess}, {{"axis", 0}})}));
  }
  return {build.op("Concat", std::move(parts), {{"axis", 1}})};
}

void normalizer_rule(ShapeContext& context) {
  context.output() = {.type = DataType::kFloat32, .shape = context.input(0).shape};
  feature_matrix(context);
}

// A row whose norm is zero stays as it is.
void normalizer_kernel(KernelContext& context) {
  using enum NormalizerAttributes::Norm;
  const auto kind = context.attributes().as<NormalizerAttributes>().norm;
  const Tensor rows =
      feature_matrix(context, context.input(0).type() == DataType::kFloat32 ? DataType::kFloat32 : DataType::kFloat64);
  float* const results = context.output().mutable_values<float>().data();
  dispatch(FloatTypes{}, rows.type(), [&]<class T> {
    for_each_lane(context, rows.shape(), 1, [&, all = rows.values<T>()](const Lane& lane) {
      const std::span<const T> x = all.subspan(lane[0], lane.length);
      const auto sum_of = [&](auto term) {
        return sum_in_vectors<double>(lane.length, [=](int64_t i) { return term(double{x[i]}); });
      };
      const double norm = kind == kMax  ? std::reduce(x.begin(), x.end(), x[0], kLarger)
                          : kind == kL1 ? sum_of([](double value) { return std::abs(value); })
                                        : std::sqrt(sum_of([](double value) { return value * value; }));
      const double divisor = norm == 0 ? 1 : norm;
      float* const y = results + lane[0];
#pragma omp simd
      for (size_t i = 0; i < x.size(); ++i) y[i] = static_cast<float>(x[i] / divisor);
    });
  });
}

}  // namespace

void add_feature_ops(Registry& registry) {
  registry.add({.domain = kMlDomain,
                .name = "ArrayFeatureExtractor",
                .inputs = 2,
                .shape_rule = extractor_rule,
                .kernel = extractor_kernel,
                .traits = kPerSample});
  registry.add({.domain = kMlDomain, .name = "Binarizer", .attributes = "threshold", .expand = expand_binarizer});
  registry.add({.domain = kMlDomain,
                .name = "FeatureVectorizer",
                .inputs = {1, Arity::kAny},
                .attributes = "inputdimensions",
                .expand = expand_feature_vectorizer});
  registry.add({.domain = kMlDomain,
                .name = "Imputer",
                .attributes = "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
                .expand = expand_imputer});
  registry.add({.domain = kMlDomain,
                .name = "Normalizer",
                .attributes = typed<NormalizerAttributes>,
                .shape_rule = normalizer_rule,
                .kernel = normalizer_kernel,
                .traits = kPerSample});
  registry.add({.domain = kMlDomain, .name = "Scaler", .attributes = "offset scale", .expand = expand_scaler});
}

}  // namespace ferrule
