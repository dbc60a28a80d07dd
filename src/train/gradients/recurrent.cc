// LSTM, GRU and RNN. The inputs of all steps are multiplied at once. What must then go step by step is one fused
// operation where the CPU has that, and otherwise the operations of each step.
#include "ops/recurrent.h"

#include "ops/fused/training_steps.h"
#include "train/gradients/rules.h"
#include "train/trace.h"

namespace ferrule::train {
namespace {

using Cell = RecurrentSettings::Cell;

RecurrentSettings settings_of(const Call& call) {
  return {call.attributes(), call.operation.is("LSTM")  ? Cell::kLstm
                             : call.operation.is("GRU") ? Cell::kGru
                                                        : Cell::kRnn};
}

using enum RecurrentInput;

Tensor activate(const GateActivation& activation, const Tensor& x) {
  using enum GateActivation::Kind;
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    case kSigmoid: return sigmoid(x);
    case kTanh: return tanh(x);
    case kRelu: return relu(x);
    case kAffine: return alpha * x + beta;
    case kLeakyRelu: return leaky_relu(x, alpha);
    case kThresholdedRelu: return op("ThresholdedRelu", {x}, {{"alpha", alpha}});
    case kScaledTanh: return alpha * tanh(beta * x);
    case kHardSigmoid: return op("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
    case kElu: return elu(x, alpha);
    case kSoftsign: return op("Softsign", {x});
    case kSoftplus: break;
  }
  return softplus(x);
}

/// What goes step by step, in one direction.
struct Recurrence {
  /// The outputs of all steps, and then the last state.
  Tensors run(const Tensor& projected, Tensors state, bool is_backward, const Tensor& lengths = {}) const {
    Tensors steps = unbind(projected);
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      const int64_t time = is_backward ? std::ssize(steps) - 1 - i : i;
      Tensors next = step(steps[time], state);
      steps[time] = next[0];
      if (is_defined(lengths)) {
        const Tensor is_within = expand_dims(lengths > static_cast<double>(time), 1);
        steps[time] = where(is_within, next[0], 0);
        for (size_t k = 0; k < next.size(); ++k) next[k] = where(is_within, next[k], state[k]);
      }
      state = std::move(next);
    }
    if (is_defined(lengths)) {
      // A sequence without steps ends in zeros, as it does in a session, and not in its initial state.
      for (Tensor& part : state) part = where(expand_dims(lengths > 0, 1), part, 0);
    }
    state.insert(state.begin(), stack(steps));
    return state;
  }

  Tensor gate(size_t activation, const Tensor& x) const {
    return activate(settings.activations.at(direction).at(activation),
                    std::isinf(settings.clip) ? x : clip(x, -settings.clip, settings.clip));
  }

  Tensors step(const Tensor& projected, const Tensors& state) const {
    if (settings.cell == Cell::kGru) return {gru_step(projected, state[0])};
    const Tensor sums = op("Gemm", {state[0], weights, projected});
    if (settings.cell == Cell::kRnn) return {gate(0, sums)};
    const Tensors gates = chunk(sums, 4, 1);
    const auto peeping = [&](size_t index, const Tensor& memory) {
      return gate(0, peepholes.empty() ? gates[index] : gates[index] + peepholes[index] * memory);
    };
    const Tensor input = peeping(0, state[1]);
    const Tensor memory =
        (settings.input_forget ? 1 - input : peeping(2, state[1])) * state[1] + input * gate(1, gates[3]);
    return {peeping(1, memory) * activate(settings.activations.at(direction)[2], memory), memory};
  }

  Tensor gru_step(const Tensor& projected, const Tensor& state) const {
    const int64_t hidden = state.dim(1);
    const Tensors given = chunk(projected, 3, 1);
    const Tensors recalled = chunk(op("Gemm", {state, weights, bias}), 3, 1);
    const Tensor update = gate(0, given[0] + recalled[0]);
    const Tensor reset = gate(0, given[1] + recalled[1]);
    const auto last_third = [&](const Tensor& x) { return is_defined(x) ? slice(x, -1, 2 * hidden, 3 * hidden) : x; };
    const Tensor kept = settings.linear_before_reset
                            ? reset * recalled[2]
                            : op("Gemm", {reset * state, last_third(weights), last_third(bias)});
    const Tensor candidate = gate(1, given[2] + kept);
    return candidate + update * (state - candidate);
  }

  RecurrentSettings settings;
  size_t direction;
  Tensor weights;  // Of the state, as [hidden, gates * hidden].
  Tensor bias{};   // Of a GRU's state.
  Tensors peepholes{};
};

Tensors fused_steps_as_parts(const Call& call) {
  const auto [is_lstm, is_backward] = call.attributes().as<RecurrentStepsAttributes>();
  const RecurrentSettings settings({{"linear_before_reset", 1}}, is_lstm ? Cell::kLstm : Cell::kGru);
  if (!is_lstm) return Recurrence{settings, 0, call.x(1), call.x(3)}.run(call.x(), {call.x(2)}, is_backward);
  const Tensors results = Recurrence{settings, 0, call.x(1)}.run(call.x(), {call.x(2), call.x(3)}, is_backward);
  return {results[0], results[2]};
}

Tensors through_fused_steps(const Backward& b) {
  if (is_grad_enabled()) return differentiate_parts(b, fused_steps_as_parts);
  const auto [is_lstm, is_backward] = b.attributes().as<RecurrentStepsAttributes>();
  const Tensors found =
      own_ops(kRecurrentStepsGradient, std::array{b.g(), b.g(1), b.outputs[2], b.x(1)}, b.attributes(), 3);
  const Tensor of_products = flatten(is_lstm ? found[0] : found[2], 0, 1);
  const Tensor initial = expand_dims(b.x(2), 0);
  const Tensor before =
      is_backward ? concat({slice(b.y(), 0, 1, INT64_MAX), initial}) : concat({initial, slice(b.y(), 0, 0, -1)});
  return {found[0], b.wants(1) ? matmul(transpose(flatten(before, 0, 1)), of_products) : Tensor(), found[1],
          is_lstm ? found[2] : of_products};
}

// The outputs of all steps, and then the last state.
Tensors run_direction(const Call& call, const RecurrentSettings& settings, int64_t index) {
  const auto own = [&](RecurrentInput input) {
    const Tensor& all = call.x(input);
    return all.dim(0) == 1 ? squeeze(all, {0}) : select(all, 0, index);
  };
  const Tensor& x = call.x();
  const int64_t hidden = call.x(kStateWeights).dim(2);
  const bool is_gru = settings.cell == Cell::kGru;
  const bool is_lstm = settings.cell == Cell::kLstm;
  const auto initial = [&](RecurrentInput input) {
    return call.has(input) ? own(input) : filled(x.type(), {x.dim(1), hidden}, 0, x.device());
  };
  const Tensors state =
      is_lstm ? Tensors{initial(kInitialState), initial(kInitialCell)} : Tensors{initial(kInitialState)};
  const Tensors biases = call.has(kBias) ? chunk(own(kBias), 2) : Tensors(2);
  const Tensor bias = is_gru || !call.has(kBias) ? biases[0] : biases[0] + biases[1];
  const Tensor projected = with_shape(op("Gemm", {flatten(x, 0, 1), own(kInputWeights), bias}, {{"transB", 1}}),
                                      {x.dim(0), x.dim(1), settings.gates() * hidden});
  const Tensor weights = transpose(own(kStateWeights));
  const bool is_backward = settings.runs_backward(index);
  if (call.suits_fused_kernels() && settings.has_usual_gates() && !call.has(kLengths) && !call.has(kPeepholes) &&
      (is_lstm || (is_gru && settings.linear_before_reset))) {
    const Tensor last = is_lstm           ? state[1]
                        : call.has(kBias) ? biases[1]
                                          : filled(x.type(), {3 * hidden}, 0, x.device());
    const Tensors results = own_ops(kRecurrentSteps, std::array{projected, weights, state[0], last},
                                    {{"is_lstm", is_lstm}, {"is_backward", is_backward}}, 3);
    const Tensor last_state = select(results[0], 0, is_backward ? 0 : -1);
    return is_lstm ? Tensors{results[0], last_state, results[1]} : Tensors{results[0], last_state};
  }
  // The weights are transposed once, so that each step packs whole rows.
  return Recurrence{settings, static_cast<size_t>(index), weights.contiguous(), biases[1],
                    call.has(kPeepholes) ? chunk(own(kPeepholes), 3) : Tensors()}
      .run(projected, state, is_backward, call.x(kLengths));
}

Tensors run_time_major(const Call& call) {
  const int64_t steps = call.x().dim(0);
  check(steps > 0, "{} needs at least one step, but is given {}", call.operation.op_type, call.x().shape());
  check(call.x(kStateWeights).size() > 0, "{} needs a state of at least one feature", call.operation.op_type);
  const bool are_lengths_known = !call.has(kLengths) || !Trace::active() || !Trace::active()->has(call.x(kLengths));
  for (const int64_t length : are_lengths_known ? call.integers(kLengths) : Shape())
    check(length >= 0 && length <= steps, "a sequence has length {}, but there are {} steps", length, steps);
  const RecurrentSettings settings = settings_of(call);
  std::vector<Tensors> results{run_direction(call, settings, 0)};
  if (settings.directions() == 2) results.push_back(run_direction(call, settings, 1));
  Tensors outputs;
  for (size_t k = 0; k < results[0].size(); ++k) {
    const int64_t axis = k == 0 ? 1 : 0;
    outputs.push_back(results.size() == 1 ? expand_dims(results[0][k], axis)
                                          : stack({results[0][k], results[1][k]}, axis));
  }
  return outputs;
}

Tensors step_by_step(const Call& call) {
  if (!settings_of(call).batch_first) return run_time_major(call);
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  for (const size_t i : {kSequence, kInitialState, kInitialCell}) {
    if (call.has(i)) inputs[i] = transpose(inputs[i], 0, 1);
  }
  Tensors outputs = run_time_major({call.operation, inputs});
  for (Tensor& output : outputs) output = output.rank() == 4 ? permute(output, {2, 0, 1, 3}) : transpose(output, 0, 1);
  return outputs;
}

}  // namespace

void add_recurrent_gradients(Gradients& table) {
  table["LSTM"] = {.parts = step_by_step, .most_outputs = 3, .prefers_parts = true};
  table["GRU"] = {.parts = step_by_step, .most_outputs = 2, .prefers_parts = true};
  table["RNN"] = {.parts = step_by_step, .most_outputs = 2};
  table[kRecurrentSteps] = {.rule = through_fused_steps, .reads = kBoth, .most_outputs = 3};
}

}  // namespace ferrule::train
