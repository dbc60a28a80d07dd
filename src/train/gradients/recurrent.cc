// LSTM and GRU, as the operations of each step. The inputs of all steps are multiplied at once.
#include "ops/recurrent.h"

#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

using Cell = RecurrentSettings::Cell;

RecurrentSettings settings_of(const Call& call) {
  return {call.attributes(), call.operation.is("LSTM") ? Cell::kLstm : Cell::kGru};
}

using enum RecurrentInput;

/// One direction of a node.
class Direction {
 public:
  Direction(const Call& call, int64_t index) : call_(call), index_(index), hidden_(call.x(kStateWeights).dim(2)) {
    // Transposed once, so that each step packs whole rows.
    weights_ = transpose(own(kStateWeights)).contiguous();
    const Shape shape{call.x().dim(1), hidden_};
    for (const RecurrentInput initial : {kInitialState, kInitialCell}) {
      if (initial == kInitialCell && call.operation.is("GRU")) break;
      state_.push_back(call.has(initial) ? own(initial) : zeros(shape, {call.x().type(), call.x().device()}));
    }
    if (call.has(kBias)) biases_ = chunk(own(kBias), 2);
    if (call.has(kPeepholes)) peepholes_ = chunk(own(kPeepholes), 3);
  }

  /// The outputs of all steps, and then the last state.
  Tensors run(bool is_backward) {
    const Tensor& x = call_.x();
    Tensor bias = biases_.empty() ? Tensor() : biases_[0];
    if (is_lstm() && !biases_.empty()) bias = bias + biases_[1];
    const Tensor projected = op("Gemm", {flatten(x, 0, 1), own(kInputWeights), bias}, {{"transB", 1}});
    Tensors steps = split(projected, Shape(x.dim(0), x.dim(1)));
    for (int64_t i = 0; i < x.dim(0); ++i) {
      const int64_t time = is_backward ? x.dim(0) - 1 - i : i;
      Tensors next = is_lstm() ? lstm_step(steps[time]) : gru_step(steps[time]);
      steps[time] = next[0];
      if (call_.has(kLengths)) {
        const Tensor is_within = expand_dims(call_.x(kLengths) > static_cast<double>(time), 1);
        steps[time] = where(is_within, next[0], 0);
        for (size_t k = 0; k < next.size(); ++k) next[k] = where(is_within, next[k], state_[k]);
      }
      state_ = std::move(next);
    }
    if (call_.has(kLengths)) {
      // A sequence without steps ends in zeros, as it does in a session, and not in its initial state.
      for (Tensor& part : state_) part = where(expand_dims(call_.x(kLengths) > 0, 1), part, 0);
    }
    state_.insert(state_.begin(), with_shape(concat(steps), {x.dim(0), x.dim(1), hidden_}));
    return state_;
  }

 private:
  bool is_lstm() const { return call_.operation.is("LSTM"); }
  Tensor own(RecurrentInput input) const {
    const Tensor& all = call_.x(input);
    return all.dim(0) == 1 ? squeeze(all, {0}) : select(all, 0, index_);
  }

  Tensors lstm_step(const Tensor& projected) const {
    const Tensors gates = chunk(op("Gemm", {state_[0], weights_, projected}), 4, 1);
    const auto gate = [&](size_t index, const Tensor& cell) {
      return sigmoid(peepholes_.empty() ? gates[index] : gates[index] + peepholes_[index] * cell);
    };
    const Tensor cell = gate(2, state_[1]) * state_[1] + gate(0, state_[1]) * tanh(gates[3]);
    return {gate(1, cell) * tanh(cell), cell};
  }

  Tensors gru_step(const Tensor& projected) const {
    const Tensor& state = state_[0];
    const Tensor bias = biases_.empty() ? Tensor() : biases_[1];
    const Tensors given = chunk(projected, 3, 1);
    const Tensors recalled = chunk(op("Gemm", {state, weights_, bias}), 3, 1);
    const Tensor update = sigmoid(given[0] + recalled[0]);
    const Tensor reset = sigmoid(given[1] + recalled[1]);
    const auto last_third = [&](const Tensor& x) { return is_defined(x) ? slice(x, -1, 2 * hidden_, 3 * hidden_) : x; };
    const Tensor kept = settings_of(call_).linear_before_reset
                            ? reset * recalled[2]
                            : op("Gemm", {reset * state, last_third(weights_), last_third(bias)});
    const Tensor candidate = tanh(given[2] + kept);
    return {candidate + update * (state - candidate)};
  }

  const Call& call_;
  int64_t index_;
  int64_t hidden_;
  Tensor weights_;
  Tensors biases_;
  Tensors peepholes_;
  Tensors state_;
};

Tensors step_by_step(const Call& call) {
  const int64_t steps = call.x().dim(0);
  check(steps > 0, "{} needs at least one step, but is given {}", call.operation.op_type, call.x().shape());
  check(call.x(kStateWeights).size() > 0, "{} needs a state of at least one feature", call.operation.op_type);
  for (const int64_t length : call.integers(kLengths))
    check(length >= 0 && length <= steps, "a sequence has length {}, but there are {} steps", length, steps);
  const RecurrentSettings settings = settings_of(call);
  std::vector<Tensors> results{Direction(call, 0).run(settings.runs_backward(0))};
  if (settings.directions() == 2) results.push_back(Direction(call, 1).run(true));
  Tensors outputs;
  for (size_t k = 0; k < results[0].size(); ++k) {
    const int64_t axis = k == 0 ? 1 : 0;
    outputs.push_back(results.size() == 1 ? expand_dims(results[0][k], axis)
                                          : stack({results[0][k], results[1][k]}, axis));
  }
  return outputs;
}

template <Cell kCell>
bool has_usual_form(const Attributes& attributes) {
  const RecurrentSettings settings(attributes, kCell);
  return settings.has_usual_gates() && !settings.batch_first;
}

}  // namespace

void add_recurrent_gradients(Gradients& table) {
  table["LSTM"] = {.parts = step_by_step, .covers = has_usual_form<Cell::kLstm>, .most_outputs = 3};
  table["GRU"] = {.parts = step_by_step, .covers = has_usual_form<Cell::kGru>, .most_outputs = 2};
}

}  // namespace ferrule::train
