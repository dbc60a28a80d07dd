#include "cpu/recurrent/recurrence.h"

#include <algorithm>

#include "core/check.h"
#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {
namespace {

// With fewer weights than this in a step, threads would spend longer meeting than working.
constexpr int64_t kWeightsWorthSharing = 48 << 10;

}  // namespace

// Takes some rows of the batch through every step of one pass.
class Recurrence::Stepper {
 public:
  Stepper(const Recurrence& recurrence, const SimdKernels& simd, const Threads& threads, const Pass& pass, Range rows)
      : simd_(simd),
        threads_(threads),
        pass_(pass),
        sizes_(recurrence.sizes_),
        cell_(recurrence.cell_),
        rows_(rows),
        hidden_(sizes_.hidden),
        gates_(recurrence.gates()),
        work_stride_((gates_ + 1) * hidden_),
        packed_size_(rows.size() * recurrence.packed_row_floats_),
        packed_(pass.work + recurrence.sums_size() + rows.begin * gates_ * recurrence.packed_row_floats_) {}

  void run() {
    for (step_ = 0; step_ < sizes_.steps; ++step_) {
      multiply_state({pass_.state, hidden_}, {0, cell_ == Cell::kGru ? 2 : gates_});
      if (cell_ == Cell::kLstm) {
        for_each_active_row([&](int64_t row, const float* projection) { update_lstm(row, projection); });
      } else if (cell_ == Cell::kRnn) {
        for_each_active_row([&](int64_t row, const float* projection) { update_rnn(row, projection); });
      } else {
        for_each_active_row([&](int64_t row, const float* projection) { open_gru_gates(row, projection); });
        if (cell_ == Cell::kGru) multiply_state({work(0, gates_), work_stride_}, {2, 3});
        for_each_active_row([&](int64_t row, const float* projection) { update_gru(row, projection); });
      }
      if (pass_.outputs) write_outputs();
    }
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      if (length(row) > 0) continue;
      std::fill_n(state(row), hidden_, 0.0F);
      if (pass_.cell) std::fill_n(pass_.cell + row * hidden_, hidden_, 0.0F);
    }
  }

 private:
  int64_t length(int64_t row) const { return pass_.lengths ? pass_.lengths[row] : sizes_.steps; }
  int64_t time(int64_t row) const { return pass_.is_backward && step_ < length(row) ? length(row) - 1 - step_ : step_; }
  float* state(int64_t row) const { return pass_.state + row * hidden_; }
  float* work(int64_t row, int64_t gate) const { return pass_.work + row * work_stride_ + gate * hidden_; }

  template <class Visit>
  void for_each_active_row(Visit visit) const {
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      if (step_ < length(row)) visit(row, pass_.projections + (time(row) * sizes_.batch + row) * gates_ * hidden_);
    }
  }

  void apply(Opcode opcode, float* result, const float* a, const float* b = nullptr, int64_t gates = 1) const {
    simd_.pointwise(
        {.opcode = opcode, .rows = 1, .cols = gates * hidden_, .arguments = {{a}, {b}}, .result = {result}});
  }

  void multiply_state(Rows state, Range gates) const {
    std::array<LeftRows, 4> states;
    for (int64_t gate = gates.begin; gate < gates.end; ++gate) {
      states.at(gate) = packed_for(pass_.weights.item(gate), {state.data + rows_.begin * state.stride, state.stride},
                                   rows_.size(), reinterpret_cast<std::byte*>(packed_ + gate * packed_size_));
    }
    const int64_t bands = std::min<int64_t>(threads_.width(), pass_.weights.panel_count());
    threads_.for_each(bands, [&](int64_t band, int) {
      const Range cols = pass_.weights.part(bands, band);
      for (int64_t i = 0; i < gates.size(); ++i) {
        // Going back and forth finds the weights of the last step still in the cache, even if not all of them fit.
        const int64_t gate = step_ % 2 == 0 ? gates.begin + i : gates.end - 1 - i;
        const float* const bias = pass_.bias ? pass_.bias + gate * hidden_ + cols.begin : nullptr;
        const bool keeps_input_bias_apart = cell_ == Cell::kGruLinearBeforeReset && gate == 2;
        multiply({.rows = rows_.size(),
                  .a = states.at(gate),
                  .b = pass_.weights.item(gate).columns(cols),
                  .c = {work(rows_.begin, gate) + cols.begin, work_stride_},
                  .addends = {{keeps_input_bias_apart ? nullptr : bias}, {bias ? bias + gates_ * hidden_ : nullptr}}});
      }
    });
  }

  void update_lstm(int64_t row, const float* projection) const {
    float* const input = work(row, 0);
    float* const output = work(row, 1);
    float* const forget = work(row, 2);
    float* const candidate = work(row, 3);
    float* const cell = pass_.cell + row * hidden_;
    apply(Opcode::kAdd, input, input, projection, 4);
    apply(Opcode::kSigmoid, input, input, nullptr, 3);
    apply(Opcode::kTanh, candidate, candidate);
    apply(Opcode::kMul, candidate, candidate, input);
    apply(Opcode::kMul, cell, cell, forget);
    apply(Opcode::kAdd, cell, cell, candidate);
    apply(Opcode::kTanh, candidate, cell);
    apply(Opcode::kMul, state(row), candidate, output);
  }

  void update_rnn(int64_t row, const float* projection) const {
    apply(Opcode::kAdd, state(row), work(row, 0), projection);
    simd_.pointwise({.opcode = pass_.rectifies ? Opcode::kClamp : Opcode::kTanh,
                     .beta = kInfinity,
                     .rows = 1,
                     .cols = hidden_,
                     .arguments = {{state(row)}},
                     .result = {state(row)}});
  }

  void open_gru_gates(int64_t row, const float* projection) const {
    float* const update = work(row, 0);
    float* const reset = work(row, 1);
    apply(Opcode::kAdd, update, update, projection, 2);
    apply(Opcode::kSigmoid, update, update, nullptr, 2);
    if (cell_ == Cell::kGru) return apply(Opcode::kMul, work(row, gates_), state(row), reset);
    float* const candidate = work(row, 2);
    apply(Opcode::kMul, candidate, candidate, reset);
    if (pass_.bias) apply(Opcode::kAdd, candidate, candidate, pass_.bias + 2 * hidden_);
  }

  // state = candidate + update * (state - candidate)
  void update_gru(int64_t row, const float* projection) const {
    float* const candidate = work(row, 2);
    apply(Opcode::kAdd, candidate, candidate, projection + 2 * hidden_);
    apply(Opcode::kTanh, candidate, candidate);
    apply(Opcode::kSub, state(row), state(row), candidate);
    apply(Opcode::kMul, state(row), state(row), work(row, 0));
    apply(Opcode::kAdd, state(row), state(row), candidate);
  }

  void write_outputs() const {
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      float* const output = pass_.outputs + (time(row) * sizes_.batch + row) * pass_.output_stride;
      step_ < length(row) ? std::copy_n(state(row), hidden_, output) : std::fill_n(output, hidden_, 0.0F);
    }
  }

  const SimdKernels& simd_;
  const Threads& threads_;
  const Pass& pass_;
  Sizes sizes_;
  Cell cell_;
  Range rows_;
  int64_t hidden_;
  int64_t gates_;
  int64_t work_stride_;
  int64_t packed_size_;
  float* packed_;  // The state, once for each gate.
  int64_t step_ = 0;
};

Recurrence::Recurrence(Cell cell, const Sizes& sizes, const PackedMatrix& weights)
    : cell_(cell), sizes_(sizes), packed_row_floats_(packed_bytes_for(weights, 1) / int64_t{sizeof(float)}) {}

void Recurrence::run(const Cores& cores, std::span<const Pass> passes) const {
  for (int64_t row = 0; passes[0].lengths && row < sizes_.batch; ++row) {
    const int64_t length = passes[0].lengths[row];
    check(length >= 0 && length <= sizes_.steps, "sequence {} has length {}, but there are {} steps", row, length,
          sizes_.steps);
  }
  // Directions and rows of the batch never meet, so threads take those first. Any that are left share each step.
  const int64_t threads = cores.threads.width();
  const int64_t row_parts =
      std::min(ceil_div(threads, std::ssize(passes)), ceil_div(sizes_.batch, passes[0].weights.kernel->tile.rows));
  const int64_t tasks = std::ssize(passes) * row_parts;
  const int64_t worthwhile = gates() * sizes_.hidden * sizes_.hidden / kWeightsWorthSharing;
  const Threads team =
      cores.threads.with_width(static_cast<int>(std::max<int64_t>(std::min(threads / tasks, worthwhile), 1)));
  cores.threads.for_each(tasks, [&](int64_t task, int) {
    Stepper(*this, cores.simd, team, passes[task / row_parts], part_of(sizes_.batch, row_parts, task % row_parts))
        .run();
  });
}

}  // namespace ferrule::cpu
