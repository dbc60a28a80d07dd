// The attributes of RNN, GRU and LSTM.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "graph/attributes.h"

namespace ferrule {

struct GateActivation {
  enum class Kind : uint8_t {
    kSigmoid,
    kTanh,
    kRelu,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };

  double operator()(double x) const;

  Kind kind = Kind::kTanh;
  float alpha = 0;
  float beta = 0;
};

/// Also what the three operators' `prepare` makes. The hidden size is the last size of R, which the rule has checked.
///
/// The gates lie in the order z, r, h in a GRU and i, o, f, c in an LSTM. Steps past the length of a sequence give
/// zeros, and a sequence of length 0 ends in a state of zeros.
struct RecurrentSettings {
  enum class Cell : uint8_t { kRnn, kGru, kLstm };
  enum class Direction : uint8_t { kForward, kReverse, kBidirectional };

  RecurrentSettings(const Attributes& attributes, Cell cell);

  int64_t gates() const { return cell == Cell::kRnn ? 1 : 2 + static_cast<int64_t>(cell); }
  int64_t directions() const { return direction == Direction::kBidirectional ? 2 : 1; }
  bool runs_backward(int64_t direction_index) const { return direction == Direction::kReverse || direction_index == 1; }
  /// Whether the gates are the default ones, unclipped.
  bool has_usual_gates() const {
    using Kind = GateActivation::Kind;
    return std::isinf(clip) && !input_forget &&
           std::all_of(activations.begin(), activations.begin() + directions(), [&](const auto& each) {
             if (cell == Cell::kRnn) return each[0].kind == Kind::kTanh || each[0].kind == Kind::kRelu;
             return each[0].kind == Kind::kSigmoid && each[1].kind == Kind::kTanh &&
                    (cell != Cell::kLstm || each[2].kind == Kind::kTanh);
           });
  }

  Cell cell;
  Direction direction;
  bool batch_first;          ///< `layout` is 1.
  bool linear_before_reset;  ///< GRU only.
  bool input_forget;         ///< LSTM only: the forget gate is 1 less the input gate.
  float clip;                ///< Bounds what goes into each gate, but not an LSTM's cell state. Infinity if absent.
  std::array<std::array<GateActivation, 3>, 2> activations{};  ///< f, g and h for each direction.
};

/// The positions of their inputs.
struct RecurrentInputs {
  enum Input : uint8_t {
    kSequence,
    kInputWeights,
    kStateWeights,
    kBias,
    kLengths,
    kInitialState,
    kInitialCell,
    kPeepholes
  };
};
using RecurrentInput = RecurrentInputs::Input;

}  // namespace ferrule
