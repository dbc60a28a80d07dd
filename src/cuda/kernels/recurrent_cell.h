#pragma once

#include "cuda/kernels/array.h"

namespace ferrule::cuda {

/// What follows the GEMMs in one step of an LSTM or a GRU with the usual activations. All arrays are dense floats.
struct RecurrentCell {
  enum class Kind : uint8_t {
    kLstm,
    kGruLinearBeforeReset,
    kGruReset,  ///< Writes the state times the reset gate to `output`, for one more GEMM,
    kGru,       ///< and this takes that GEMM in the place of the third gate's.
  };

  Kind kind = Kind::kLstm;
  int64_t batch = 0;
  int64_t hidden = 0;
  int64_t time = 0;
  int64_t steps = 0;
  int64_t output_stride = 0;
  Array from_input;  ///< [batch, gates, hidden]
  Array from_state;  ///< The same.
  Array bias;        ///< [2, gates, hidden], or omitted.
  Array lengths;     ///< Of int32_t, or omitted.
  Array state;       ///< [batch, hidden]
  Array cell;        ///< The same, in an LSTM.
  Array output;      ///< Or omitted.
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return batch * hidden; }

  FERRULE_ON_ANY_DEVICE float next_state(int64_t index) const {
    const int64_t gates = kind == Kind::kLstm ? 4 : 3;
    const int64_t unit = index % hidden;
    const auto part = [&](const Array& products, int64_t half, int64_t gate) {
      const float offset = bias.data ? bias.at<float>((half * gates + gate) * hidden + unit) : 0;
      return products.at<float>((index / hidden * gates + gate) * hidden + unit) + offset;
    };
    const auto sum = [&](int64_t gate) { return part(from_input, 0, gate) + part(from_state, 1, gate); };
    if (kind == Kind::kLstm) {
      float& kept = cell.at<float>(index);
      kept = sigmoid(sum(2)) * kept + sigmoid(sum(0)) * tanhf(sum(3));
      return sigmoid(sum(1)) * tanhf(kept);
    }
    const float previous = state.at<float>(index);
    if (kind == Kind::kGruReset) return sigmoid(sum(1)) * previous;
    const float reset = kind == Kind::kGru ? 1 : sigmoid(sum(1));
    const float update = sigmoid(sum(0));
    return (1 - update) * tanhf(part(from_input, 0, 2) + reset * part(from_state, 1, 2)) + update * previous;
  }

  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const int64_t length = lengths.data ? lengths.at<int32_t>(index / hidden) : steps;
    if (length < 0 || length > steps) fault.raise();
    const float next = time < length ? next_state(index) : 0;
    if (output.data) output.at<float>(index / hidden * output_stride + index % hidden) = next;
    if (kind != Kind::kGruReset && (time < length || length == 0)) state.at<float>(index) = next;
    if (kind == Kind::kLstm && length == 0) cell.at<float>(index) = 0;
  }
};

}  // namespace ferrule::cuda
