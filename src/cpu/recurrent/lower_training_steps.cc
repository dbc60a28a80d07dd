// An LSTM or a GRU that saves its gates, and the pass back through those. The rows of a batch never meet, so a thread
// takes some of them through all steps.
#include "cpu/gemm/lower_gemm.h"
#include "ops/fused/training_steps.h"

namespace ferrule::cpu {
namespace {

/// The sizes of a node, and the parts of its arrays.
struct Sequence : RecurrentStepsAttributes {
  Sequence(const Binder& binder, int64_t steps, const Shape& state)
      : RecurrentStepsAttributes(binder.attributes().as<RecurrentStepsAttributes>()),
        steps(steps),
        batch(state[0]),
        hidden(state[1]) {}

  int64_t time(int64_t step) const { return is_backward ? steps - 1 - step : step; }
  /// From `row` on, in an array that has so many vectors for each row of each step.
  MutableRows rows_of(const Frame& frame, const View& view, int64_t step, int64_t row) const {
    const int64_t stride = view.shape.back();
    return {frame.at(view.address) + ((view.rank() == 3 ? time(step) * batch : 0) + row) * stride, stride};
  }

  template <class Run>
  void for_each_part(const Frame& frame, const PackedMatrix& weights, Run run) const {
    const Threads& threads = frame.environment.threads;
    const int64_t parts = std::min<int64_t>(threads.width(), ceil_div(batch, weights.kernel->tile.rows));
    threads.for_each(parts, [&](int64_t part, int) { run(part_of(batch, parts, part)); });
  }

  int64_t steps;
  int64_t batch;
  int64_t hidden;
};

/// Elementwise arithmetic on some rows.
struct Cell {
  void apply(Opcode opcode, MutableRows result, MutableRows a, MutableRows b = {}, int64_t vectors = 1) const {
    simd.pointwise({.opcode = opcode,
                    .rows = rows,
                    .cols = vectors * hidden,
                    .arguments = {{a.data, a.stride}, {b.data, b.stride}},
                    .result = result});
  }
  MutableRows vector(MutableRows all, int64_t index) const { return {all.data + index * hidden, all.stride}; }

  void lstm(MutableRows saved, MutableRows cell, MutableRows state) const {
    apply(Opcode::kSigmoid, saved, saved, {}, 3);
    apply(Opcode::kTanh, vector(saved, 3), vector(saved, 3));
    apply(Opcode::kCopy, vector(saved, 4), cell);
    apply(Opcode::kMul, state, saved, vector(saved, 3));
    apply(Opcode::kMul, cell, cell, vector(saved, 2));
    apply(Opcode::kAdd, cell, cell, state);
    apply(Opcode::kTanh, vector(saved, 5), cell);
    apply(Opcode::kMul, state, vector(saved, 5), vector(saved, 1));
  }

  void gru(MutableRows saved, MutableRows projected, MutableRows before, MutableRows state) const {
    const MutableRows candidate = vector(saved, 3);
    apply(Opcode::kAdd, saved, saved, projected, 2);
    apply(Opcode::kSigmoid, saved, saved, {}, 2);
    apply(Opcode::kMul, candidate, vector(saved, 1), vector(saved, 2));
    apply(Opcode::kAdd, candidate, candidate, vector(projected, 2));
    apply(Opcode::kTanh, candidate, candidate);
    apply(Opcode::kCopy, vector(saved, 4), before);
    apply(Opcode::kSub, state, before, candidate);
    apply(Opcode::kMul, state, state, saved);
    apply(Opcode::kAdd, state, state, candidate);
  }

  const SimdKernels& simd;
  int64_t rows;
  int64_t hidden;
};

View allocate_result(Binder& binder, size_t index, const Shape& shape) {
  return binder.allocate_result(index, DataType::kFloat32, shape, natural_order(shape.size()));
}

bool bind_steps(const SimdKernels& simd, Binder& binder) {
  const View projected = binder.contiguous(binder.input(0));
  const PackedWeights weights = emit_packing(binder, simd, binder.input(1));
  const View initial = binder.contiguous(binder.input(2));
  const View cell_or_bias = binder.contiguous(binder.input(3));
  const Sequence sequence(binder, projected.shape[0], initial.shape);
  const View states = allocate_result(binder, 0, {sequence.steps, sequence.batch, sequence.hidden});
  const View cell = allocate_result(binder, 1, initial.shape);
  const View saved =
      allocate_result(binder, 2, {sequence.steps, sequence.batch, sequence.saved_vectors() * sequence.hidden});
  binder.copy(sequence.is_lstm ? cell_or_bias : initial, cell);
  const Work work{.kernel = "recurrent steps",
                  .reads = {projected, {.address = weights.address}, initial, cell_or_bias, cell},
                  .writes = {states, cell, saved}};
  binder.emit(work, [=, &simd](const Frame& frame) {
    sequence.for_each_part(frame, weights.matrix, [&](Range rows) {
      const Cell arithmetic{simd, rows.size(), sequence.hidden};
      for (int64_t step = 0; step < sequence.steps; ++step) {
        const auto of = [&](const View& view) { return sequence.rows_of(frame, view, step, rows.begin); };
        const MutableRows before = step == 0 ? of(initial) : sequence.rows_of(frame, states, step - 1, rows.begin);
        multiply({.rows = rows.size(),
                  .a = {before.data, before.stride},
                  .b = weights.in(frame),
                  .c = of(saved),
                  .addends = {sequence.is_lstm ? Rows{of(projected).data, of(projected).stride}
                                               : Rows{frame.at(cell_or_bias.address)}}});
        sequence.is_lstm ? arithmetic.lstm(of(saved), of(cell), of(states))
                         : arithmetic.gru(of(saved), of(projected), before, of(states));
      }
    });
  });
  return true;
}

bool bind_gradient(const SimdKernels& simd, Binder& binder) {
  const View given = binder.contiguous(binder.input(0));
  const View saved = binder.contiguous(binder.input(2));
  const PackedWeights weights = emit_packing(binder, simd, binder.input(3).permuted({1, 0}));
  const Sequence sequence(binder, given.shape[0], binder.input(1).shape);
  const View of_gates =
      allocate_result(binder, 0, {sequence.steps, sequence.batch, sequence.gates() * sequence.hidden});
  const View of_state = allocate_result(binder, 1, binder.input(1).shape);
  const View of_other = allocate_result(binder, 2, sequence.is_lstm ? of_state.shape : of_gates.shape);
  if (sequence.is_lstm) binder.copy(binder.input(1), of_other);
  const Work work{.kernel = "recurrent gradient",
                  .reads = {given, saved, {.address = weights.address}, sequence.is_lstm ? of_other : View()},
                  .writes = {of_gates, of_state, of_other}};
  binder.emit(work, [=, &simd](const Frame& frame) {
    sequence.for_each_part(frame, weights.matrix, [&](Range rows) {
      const MutableRows state = sequence.rows_of(frame, of_state, 0, rows.begin);
      std::fill_n(state.data, rows.size() * state.stride, 0.0F);
      for (int64_t step = sequence.steps - 1; step >= 0; --step) {
        const auto of = [&](const View& view, int64_t row) { return sequence.rows_of(frame, view, step, row); };
        Cell{simd, rows.size(), sequence.hidden}.apply(Opcode::kAdd, state, state, of(given, rows.begin));
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const auto in = [&](const View& view) { return of(view, row).data; };
          sequence.is_lstm ? simd.lstm_gradient(in(saved), sequence.hidden, in(of_state), in(of_other), in(of_gates))
                           : simd.gru_gradient(in(saved), sequence.hidden, in(of_state), in(of_gates), in(of_other));
        }
        const MutableRows products = of(sequence.is_lstm ? of_gates : of_other, rows.begin);
        multiply({.rows = rows.size(),
                  .a = {products.data, products.stride},
                  .b = weights.in(frame),
                  .c = state,
                  .addends = {sequence.is_lstm ? Rows() : Rows{state.data, state.stride}}});
      }
    });
  });
  return true;
}

}  // namespace

std::unique_ptr<Kernel> lower_recurrent_steps(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) { return bind_steps(simd, binder); });
}

std::unique_ptr<Kernel> lower_recurrent_steps_gradient(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) { return bind_gradient(simd, binder); });
}

}  // namespace ferrule::cpu
