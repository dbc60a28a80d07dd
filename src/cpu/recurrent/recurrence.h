#pragma once

#include <span>

#include "core/integer_math.h"
#include "cpu/common/cores.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// The part of an LSTM, GRU or RNN, with the usual activations, that must go step by step. The gates are in ONNX's
/// order.
class Recurrence {
 public:
  enum class Cell : uint8_t { kLstm, kGru, kGruLinearBeforeReset, kRnn };

  struct Sizes {
    int64_t steps = 0;
    int64_t batch = 0;
    int64_t hidden = 0;
  };

  /// One direction. Each array is row-major.
  struct Pass {
    bool is_backward = false;
    bool rectifies = false;              ///< The activation of an RNN is Relu, and not Tanh.
    const float* projections = nullptr;  ///< Of the inputs, without bias: [steps][batch][gates * hidden].
    PackedMatrix weights{};              ///< The first of a [hidden][hidden] for each gate.
    const float* bias = nullptr;         ///< Of the input and then of the state. It may be null.
    const int32_t* lengths = nullptr;    ///< May be null.
    float* state = nullptr;              ///< [batch][hidden], from the initial to the last.
    float* cell = nullptr;               ///< The same, for an LSTM.
    float* outputs = nullptr;            ///< May be null. Rows are `output_stride` apart, in order of step and batch.
    int64_t output_stride = 0;
    float* work = nullptr;  ///< Has `work_size` floats.
  };

  /// Only the layout of the `weights` matters here.
  Recurrence(Cell cell, const Sizes& sizes, const PackedMatrix& weights);

  int64_t gates() const { return cell_ == Cell::kLstm ? 4 : cell_ == Cell::kRnn ? 1 : 3; }
  int64_t work_size() const { return sums_size() + sizes_.batch * gates() * packed_row_floats_; }
  void run(const Cores& cores, std::span<const Pass> passes) const;

 private:
  class Stepper;

  int64_t sums_size() const { return round_up(sizes_.batch * (gates() + 1) * sizes_.hidden, kMaxLanes); }

  Cell cell_;
  Sizes sizes_;
  int64_t packed_row_floats_;  // The room for a row of the state, in the format of the GEMM kernel.
};

}  // namespace ferrule::cpu
