// Losses, and the optimizers of the domain ai.onnx.preview.training.
#include <algorithm>

#include "core/convert.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using LossReduction = LossAttributes::Reduction;

LossReduction loss_reduction_of(const Attributes& attributes) { return attributes.as<LossAttributes>().reduction; }

void likelihood_loss_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {2});
  require_class(context, 1, kIntegers);
  Dims shape = shape_of_least_rank(context, 0, 2);
  require_shape(context, 2, {shape[1]}, "the weights");
  shape.erase(shape.begin() + 1);
  require_shape(context, 1, shape, "the targets");
  context.set_shape(0, loss_reduction_of(context.attributes()) == LossReduction::kNone ? shape : Dims());
}

void likelihood_loss_kernel(KernelContext& context) {
  const Tensor x = context.scratch_converted(context.input(0), DataType::kFloat64);
  const auto targets = context.scratch_converted(context.input(1), DataType::kInt64).values<int64_t>();
  const Tensor weights =
      context.has_input(2) ? context.scratch_converted(context.input(2), DataType::kFloat64) : Tensor();
  const std::optional<int64_t> ignored = context.attributes().as<LossAttributes>().ignore_index;
  const int64_t classes = x.dim(1);
  const int64_t inner = x.strides()[1];
  double total_weight = 0;
  const auto loss_at = [&](int64_t i) {
    if (targets[i] == ignored) return 0.0;
    const int64_t target = normalize_index(targets[i], classes);
    const double weight = context.has_input(2) ? weights.values<double>()[target] : 1;
    total_weight += weight;
    return -weight * x.values<double>()[(i / inner * classes + target) * inner + i % inner];
  };
  const LossReduction reduction = loss_reduction_of(context.attributes());
  if (reduction == LossReduction::kNone) return generate(context, context.output(), loss_at);
  double total = 0;
  for (int64_t i = 0; i < std::ssize(targets); ++i) total += loss_at(i);
  generate(context, context.output(),
           [&](int64_t /*index*/) { return reduction == LossReduction::kMean ? total / total_weight : total; });
}

std::vector<Edge*> expand_cross_entropy(const GraphBuilder& build, const Node& node) {
  Edge* log_probabilities = build.op("LogSoftmax", {node.input(0)}, {{"axis", 1}});
  return {build.op("NegativeLogLikelihoodLoss", {log_probabilities, node.input(1), node.input(2)}, node.attributes),
          log_probabilities};
}

// An edge in an arithmetic expression.
struct Term {
  const GraphBuilder* build;
  DataType type;
  Edge* edge;

  Term apply(std::string_view op_type, std::vector<Edge*> inputs) const {
    return {build, type, build->op(op_type, std::move(inputs))};
  }
  Term constant(double value) const { return {build, type, build->scalar(type, value)}; }
  Term operator+(const Term& other) const { return apply("Add", {edge, other.edge}); }
  Term operator-(const Term& other) const { return apply("Sub", {edge, other.edge}); }
  Term operator*(const Term& other) const { return apply("Mul", {edge, other.edge}); }
  Term operator/(const Term& other) const { return apply("Div", {edge, other.edge}); }
  Term operator+(double value) const { return *this + constant(value); }
  Term operator*(double value) const { return *this * constant(value); }
  Term root() const { return apply("Sqrt", {edge}); }
  /// `then` where this is positive.
  Term choose(const Term& then, const Term& otherwise) const {
    return apply("Where", {build->op("Greater", {edge, constant(0).edge}), then.edge, otherwise.edge});
  }
};

// What an optimizer knows of one tensor.
struct Update {
  Term rate;
  Term step;
  Term x;
  Term gradient;  // With the term for weight decay.
  std::vector<Term> state;
};

// The inputs are the rate, the step, all tensors, all gradients, and then all of each kind of state. `kRule` returns
// one tensor's new value and new states, and the outputs list those in the same way.
template <size_t kStates, std::vector<Term> (*kRule)(const Attributes&, const Update&)>
std::vector<Edge*> expand_optimizer(const GraphBuilder& build, const Node& node) {
  const size_t count = (node.inputs().size() - 2) / (2 + kStates);
  check(node.inputs().size() == 2 + count * (2 + kStates) && std::ranges::count(node.inputs(), nullptr) == 0,
        "it needs {} inputs for each tensor", 2 + kStates);
  std::vector<Edge*> outputs(count * (1 + kStates));
  for (size_t i = 0; i < count; ++i) {
    const DataType type = node.input(2 + i)->info.type;
    const auto term = [&](size_t input) { return Term{&build, type, build.cast(node.input(input), type)}; };
    const Term x = term(2 + i);
    Update update{term(0), term(1), x, x * node.attributes.real("norm_coefficient", 0) + term(2 + count + i), {}};
    for (size_t k = 0; k < kStates; ++k) update.state.push_back(term(2 + (2 + k) * count + i));
    const std::vector<Term> results = kRule(node.attributes, update);
    for (size_t k = 0; k < results.size(); ++k) outputs[k * count + i] = results[k].edge;
  }
  return outputs;
}

std::vector<Term> adagrad(const Attributes& attributes, const Update& update) {
  const Term rate = update.rate / (update.step * attributes.real("decay_factor", 0) + 1);
  const Term squares = update.state[0] + update.gradient * update.gradient;
  return {update.x - rate * update.gradient / (squares.root() + attributes.real("epsilon", 1e-6F)), squares};
}

std::vector<Term> adam(const Attributes& attributes, const Update& update) {
  const double alpha = attributes.real("alpha", 0.9F);
  const double beta = attributes.real("beta", 0.999F);
  const Term& step = update.step;
  const Term mean = update.state[0] * alpha + update.gradient * (1 - alpha);
  const Term squares = update.state[1] * beta + update.gradient * update.gradient * (1 - beta);
  const auto bias_correction = [&](double decay) {
    return step.constant(1) - step.apply("Pow", {step.constant(decay).edge, step.edge});
  };
  const Term rate = step.choose(update.rate * bias_correction(beta).root() / bias_correction(alpha), update.rate);
  const Term moved = update.x - rate * mean / (squares.root() + attributes.real("epsilon", 1e-6F));
  return {moved * (1.0 - attributes.real("norm_coefficient_post", 0)), mean, squares};
}

std::vector<Term> momentum(const Attributes& attributes, const Update& update) {
  const double alpha = attributes.real("alpha");
  const Term beta = update.step.choose(update.x.constant(attributes.real("beta")), update.x.constant(1));
  const Term velocity = update.state[0] * alpha + beta * update.gradient;
  const bool nesterov = attributes.choice("mode", {"standard", "nesterov"}) == 1;
  return {update.x - update.rate * (nesterov ? update.gradient + velocity * alpha : velocity), velocity};
}

}  // namespace

void add_training_ops(Registry& registry) {
  registry.add({.name = "NegativeLogLikelihoodLoss",
                .inputs = {2, 3},
                .attributes = typed<LossAttributes>,
                .shape_rule = likelihood_loss_rule,
                .kernel = likelihood_loss_kernel});
  registry.add({.name = "SoftmaxCrossEntropyLoss",
                .inputs = {2, 3},
                .outputs = {1, 2},
                .attributes = typed<LossAttributes>,
                .expand = expand_cross_entropy});
  const auto add_optimizer = [&](std::string_view name, std::string_view attributes, decltype(OpDef::expand) expand) {
    registry.add({.domain = "ai.onnx.preview.training",
                  .name = name,
                  .inputs = {5, Arity::kAny},
                  .outputs = {1, Arity::kAny},
                  .attributes = attributes,
                  .expand = expand});
  };
  add_optimizer("Adagrad", "decay_factor epsilon norm_coefficient", expand_optimizer<1, adagrad>);
  add_optimizer("Adam", "alpha beta epsilon norm_coefficient norm_coefficient_post", expand_optimizer<2, adam>);
  add_optimizer("Momentum", "alpha beta mode norm_coefficient", expand_optimizer<1, momentum>);
}

}  // namespace ferrule
