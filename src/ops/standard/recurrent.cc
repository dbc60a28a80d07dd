// RNN, GRU and LSTM.
#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/row_product.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using Cell = RecurrentSettings::Cell;
using Kind = GateActivation::Kind;

using enum RecurrentInput;

struct ActivationName {
  std::string_view name;
  GateActivation defaults;
  int parameters;
};

constexpr auto kActivations = std::to_array<ActivationName>({
    {"sigmoid", {Kind::kSigmoid}, 0},
    {"tanh", {Kind::kTanh}, 0},
    {"relu", {Kind::kRelu}, 0},
    {"affine", {Kind::kAffine, 1, 0}, 2},
    {"leakyrelu", {Kind::kLeakyRelu, 0.01F}, 1},
    {"thresholdedrelu", {Kind::kThresholdedRelu, 1}, 1},
    {"scaledtanh", {Kind::kScaledTanh, 1, 1}, 2},
    {"hardsigmoid", {Kind::kHardSigmoid, 0.2F, 0.5F}, 2},
    {"elu", {Kind::kElu, 1}, 1},
    {"softsign", {Kind::kSoftsign}, 0},
    {"softplus", {Kind::kSoftplus}, 0},
});

// Takes the parameters that the activation needs from the front of the lists.
GateActivation parse_activation(std::string_view name, std::span<const float>& alphas, std::span<const float>& betas) {
  const auto take = [](std::span<const float>& list, float& parameter) {
    if (list.empty()) return;
    parameter = list.front();
    list = list.subspan(1);
  };
  for (const ActivationName& known : kActivations) {
    if (!std::ranges::equal(name, known.name, {}, [](char c) { return c | ('a' - 'A'); })) continue;
    GateActivation activation = known.defaults;
    if (known.parameters > 0) take(alphas, activation.alpha);
    if (known.parameters > 1) take(betas, activation.beta);
    return activation;
  }
  fail(ErrorCode::kInvalidModel, "'{}' is not an activation of recurrent operators", name);
}

void recurrent_rule(ShapeContext& context) {
  const auto& settings = context.prepared<RecurrentSettings>();
  require_common_type(context, kFloats, {kInputWeights, kStateWeights, kBias, kInitialState, kInitialCell, kPeepholes});
  require_type(context, kLengths, {DataType::kInt32});
  const Dims x = context.input(kSequence).shape ? context.shape(kSequence, 3) : Dims(3);
  const Dim steps = x[settings.batch_first ? 1 : 0];
  const Dim batch = x[settings.batch_first ? 0 : 1];
  const Dim directions = settings.directions();
  const Dim hidden = context.attributes().has("hidden_size") ? count_attribute(context.attributes(), "hidden_size")
                                                             : context.input(kStateWeights).dim(2);
  const Dim gates = hidden * settings.gates();
  const Dims state = settings.batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  require_shape(context, kInputWeights, {directions, gates, x[2]}, "W");
  require_shape(context, kStateWeights, {directions, gates, hidden}, "R");
  require_shape(context, kBias, {directions, gates * 2}, "B");
  require_shape(context, kLengths, {batch}, "the sequence lengths");
  require_shape(context, kInitialState, state, "the initial hidden state");
  require_shape(context, kInitialCell, state, "the initial cell state");
  require_shape(context, kPeepholes, {directions, hidden * 3}, "P");
  context.set_shape(
      0, settings.batch_first ? Dims{batch, steps, directions, hidden} : Dims{steps, directions, batch, hidden});
  context.set_shape(1, state);
  context.set_shape(2, state);
}

// One direction of a layer. It advances the state of a single sequence.
template <class T>
struct Layer {
  const RecurrentSettings& settings;
  const std::array<GateActivation, 3>& activations;
  int64_t inputs;
  int64_t hidden;
  int64_t width;  // Of all gates together.
  const T* w;     // [inputs, width]
  const T* r;     // [hidden, width]
  const T* bias;
  const T* peepholes;

  T gate(size_t activation, T x) const {
    return static_cast<T>(activations[activation](clamp_keeping_nan<T>(x, -settings.clip, settings.clip)));
  }

  // Writes `count` of the recurrent sums, from `first` on.
  void recur(const T* h, int64_t first, int64_t count, T* sums) const {
    multiply_row(h, 1, r + first, width, hidden, count, sums + first);
    for (int64_t i = first; bias && i < first + count; ++i) sums[i] += bias[width + i];
  }

  void step_gru(T* from_x, T* from_h, T* h) const {
    recur(h, 0, settings.linear_before_reset ? width : 2 * hidden, from_h);
    for (int64_t i = 0; i < 2 * hidden; ++i) from_x[i] = gate(0, from_x[i] + from_h[i]);
    const T* const update = from_x;
    T* const reset = from_x + hidden;
    T* const candidate = from_h + 2 * hidden;
    if (settings.linear_before_reset) {
      for (int64_t i = 0; i < hidden; ++i) candidate[i] *= reset[i];
    } else {
      for (int64_t i = 0; i < hidden; ++i) reset[i] *= h[i];
      recur(reset, 2 * hidden, hidden, from_h);
    }
    for (int64_t i = 0; i < hidden; ++i) {
      h[i] = (1 - update[i]) * gate(1, from_x[2 * hidden + i] + candidate[i]) + update[i] * h[i];
    }
  }

  void step_lstm(const T* from_x, const T* from_h, T* h, T* c) const {
    for (int64_t i = 0; i < hidden; ++i) {
      const auto sum = [&](int64_t index) { return from_x[index * hidden + i] + from_h[index * hidden + i]; };
      const auto peeping = [&](int64_t index) {
        return gate(0, sum(index) + (peepholes ? peepholes[index * hidden + i] * c[i] : 0));
      };
      const T input = peeping(0);
      const T forget = settings.input_forget ? 1 - input : peeping(2);
      c[i] = forget * c[i] + input * gate(1, sum(3));
      h[i] = peeping(1) * static_cast<T>(activations[2](c[i]));
    }
  }

  // `work` has room for twice the width.
  void step(const T* x, T* h, T* c, T* work) const {
    T* const from_x = work;
    T* const from_h = work + width;
    multiply_row(x, 1, w, width, inputs, width, from_x);
    for (int64_t i = 0; bias && i < width; ++i) from_x[i] += bias[i];
    if (settings.cell == Cell::kGru) return step_gru(from_x, from_h, h);
    recur(h, 0, width, from_h);
    if (settings.cell == Cell::kLstm) return step_lstm(from_x, from_h, h, c);
    for (int64_t i = 0; i < hidden; ++i) h[i] = gate(0, from_x[i] + from_h[i]);
  }
};

// The running state: the output if it is wanted, starting as the input if that is given.
Tensor initial_state(KernelContext& context, size_t input, size_t output, int64_t size) {
  Tensor state = context.has_output(output) ? context.output(output)
                                            : context.scratch_tensor(context.input(kSequence).type(), {size});
  context.has_input(input) ? store(context.input(input), state) : fill(state);
  return state;
}

Tensor transposed_weights(KernelContext& context, size_t input) {
  const Tensor& weights = context.input(input);
  Tensor result = context.scratch_tensor(weights.type(), {weights.dim(0), weights.dim(2), weights.dim(1)});
  copy_permuted(weights, weights.shape(), {0, 2, 1}, result);
  return result;
}

// Row `index` of a tensor, or null if there is no tensor.
template <class T>
const T* row_of(const Tensor* tensor, int64_t index) {
  return tensor ? tensor->values<T>().data() + index * tensor->strides()[0] : nullptr;
}

template <class T>
void run_recurrent(KernelContext& context) {
  const auto& settings = context.prepared<RecurrentSettings>();
  const Tensor& x = context.input(kSequence);
  const int64_t steps = x.dim(settings.batch_first ? 1 : 0);
  const int64_t batch = x.dim(settings.batch_first ? 0 : 1);
  const int64_t directions = settings.directions();
  const int64_t inputs = x.dim(2);
  const int64_t hidden = context.input(kStateWeights).dim(2);
  const int64_t width = hidden * settings.gates();
  const Tensor w = transposed_weights(context, kInputWeights);
  const Tensor r = transposed_weights(context, kStateWeights);
  const int64_t state_size = element_count(Shape{directions, batch, hidden});
  T* const all_h = initial_state(context, kInitialState, 1, state_size).mutable_values<T>().data();
  T* const all_c = initial_state(context, kInitialCell, 2, state_size).mutable_values<T>().data();
  if (context.has_output(0)) fill(context.output());
  T* const y = context.has_output(0) ? context.output().mutable_values<T>().data() : nullptr;
  const WorkerScratch<T> work(context, 2 * width);

  for_each_item(context, directions * batch, steps * width * (inputs + hidden), [&](int64_t item, int worker) {
    const int64_t direction = item / batch;
    const int64_t sequence = item % batch;
    const int64_t length = context.has_input(kLengths) ? context.input(kLengths).values<int32_t>()[sequence] : steps;
    check(length >= 0 && length <= steps, "a sequence length of {} does not fit {} steps", length, steps);
    const Layer<T> layer{settings,
                         settings.activations[direction],
                         inputs,
                         hidden,
                         width,
                         row_of<T>(&w, direction),
                         row_of<T>(&r, direction),
                         row_of<T>(context.optional_input(kBias), direction),
                         row_of<T>(context.optional_input(kPeepholes), direction)};
    const int64_t state = (settings.batch_first ? sequence * directions + direction : item) * hidden;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t t = settings.runs_backward(direction) ? length - 1 - i : i;
      const int64_t x_row = settings.batch_first ? sequence * steps + t : t * batch + sequence;
      const int64_t y_row = settings.batch_first ? x_row * directions + direction : t * directions * batch + item;
      layer.step(x.values<T>().data() + x_row * inputs, all_h + state, all_c + state, work[worker].data());
      if (y) std::copy_n(all_h + state, hidden, y + y_row * hidden);
    }
    if (length > 0) return;
    std::fill_n(all_h + state, hidden, 0);
    std::fill_n(all_c + state, hidden, 0);
  });
}

void recurrent_kernel(KernelContext& context) {
  dispatch(FloatTypes{}, context.input(kSequence).type(), [&]<class T> { run_recurrent<T>(context); });
}

}  // namespace

double GateActivation::operator()(double x) const {
  switch (kind) {
    case Kind::kSigmoid: return sigmoid(x);
    case Kind::kTanh: return std::tanh(x);
    case Kind::kRelu: return kLarger(x, 0.0);
    case Kind::kAffine: return alpha * x + beta;
    case Kind::kLeakyRelu: return x < 0 ? alpha * x : x;
    case Kind::kThresholdedRelu: return x > alpha ? x : 0;
    case Kind::kScaledTanh: return alpha * std::tanh(beta * x);
    case Kind::kHardSigmoid: return hard_sigmoid<double>(x, alpha, beta);
    case Kind::kElu: return elu<double>(x, alpha);
    case Kind::kSoftsign: return x / (1 + std::abs(x));
    case Kind::kSoftplus: break;
  }
  return softplus(x);
}

RecurrentSettings::RecurrentSettings(const Attributes& attributes, Cell cell)
    : cell(cell),
      direction(static_cast<Direction>(attributes.choice("direction", {"forward", "reverse", "bidirectional"}))),
      batch_first(attributes.flag("layout")),
      linear_before_reset(attributes.flag("linear_before_reset")),
      input_forget(attributes.flag("input_forget")),
      clip(attributes.real("clip", std::numeric_limits<float>::infinity())) {
  check(clip > 0, "attribute 'clip' must be positive, not {}", clip);
  const std::span<const std::string> names = attributes.texts("activations");
  std::span<const float> alphas = attributes.reals("activation_alpha");
  std::span<const float> betas = attributes.reals("activation_beta");
  const int64_t each = static_cast<int64_t>(cell) + 1;
  // The default that the standard gives for RNN names two, whatever the direction.
  check(names.empty() || std::ssize(names) == each * directions() || (cell == Cell::kRnn && names.size() == 2),
        "attribute 'activations' has {} names, but needs {}", names.size(), each * directions());
  for (int64_t i = 0; i < each * directions(); ++i) {
    const std::string_view usual = i % each == 0 && cell != Cell::kRnn ? "Sigmoid" : "Tanh";
    activations[i / each][i % each] = parse_activation(names.empty() ? usual : names[i], alphas, betas);
  }
}

void add_recurrent_ops(Registry& registry) {
  const auto add = [&](OpDef def) {
    def.shape_rule = recurrent_rule;
    def.kernel = recurrent_kernel;
    def.traits = kWidens | kContracts;
    registry.add(def);
  };
  add({.name = "RNN",
       .inputs = {3, 6},
       .outputs = {0, 2},
       .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout",
       .prepare = prepare_as<RecurrentSettings, Cell::kRnn>});
  add({.name = "GRU",
       .inputs = {3, 6},
       .outputs = {0, 2},
       .attributes =
           "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
       .prepare = prepare_as<RecurrentSettings, Cell::kGru>});
  add({.name = "LSTM",
       .inputs = {3, 8},
       .outputs = {0, 3},
       .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
       .prepare = prepare_as<RecurrentSettings, Cell::kLstm>});
}

}  // namespace ferrule
