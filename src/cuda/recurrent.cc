// LSTM and GRU. The inputs of all steps are multiplied at once. Each step is then a GEMM and a cell.
#include "ops/recurrent.h"

#include "cuda/gemm.h"

namespace ferrule::cuda {
namespace {

using Kind = RecurrentCell::Kind;
using enum RecurrentInput;

// An element of the first axis, which the result lacks.
View item(const View& view, int64_t index) {
  return view.exists() ? view.sliced(0, index, 1).reshaped(std::span(view.shape).subspan(1)).value() : view;
}

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const RecurrentSettings& settings, TensorCores tensor_cores)
      : settings_(settings), tensor_cores_(tensor_cores) {}

  bool bind(Binder& binder) const override {
    const View x = steps_first(binder.input(kSequence));
    if (x.size() == 0) return false;
    const Shape shape{settings_.directions(), x.shape[1], binder.input(kStateWeights).shape[2]};
    const View state = start_state(binder, kInitialState, shape);
    const View cell = is_lstm() ? start_state(binder, kInitialCell, shape) : View();
    // Exports go on to put the directions of each step side by side.
    View y = binder.allocate_output(0, settings_.batch_first ? Axes{1, 0, 2, 3} : Axes{0, 2, 1, 3});
    if (y.exists()) y = y.permuted(settings_.batch_first ? Axes{2, 1, 0, 3} : Axes{1, 0, 2, 3});
    for (int64_t direction = 0; direction < settings_.directions(); ++direction)
      emit_direction(binder, direction, x, item(state, direction), item(cell, direction), item(y, direction));
    if (binder.output(1).exists()) binder.set_output(1, steps_first(state));
    if (binder.output(2).exists()) binder.set_output(2, steps_first(cell));
    return true;
  }

 private:
  bool is_lstm() const { return settings_.cell == RecurrentSettings::Cell::kLstm; }
  View steps_first(const View& view) const { return settings_.batch_first ? view.permuted({1, 0, 2}) : view; }

  View start_state(Binder& binder, RecurrentInput initial, const Shape& shape) const {
    View state = binder.allocate(DataType::kFloat32, shape, natural_order(3));
    binder.input(initial).exists() ? binder.copy(steps_first(binder.input(initial)), state)
                                   : emit_fill(binder, 0, state);
    return state;
  }

  void emit_direction(Binder& binder, int64_t direction, const View& x, const View& state, const View& cell,
                      const View& y) const {
    const int64_t steps = x.shape[0];
    const int64_t batch = state.shape[0];
    const int64_t hidden = state.shape[1];
    const int64_t width = settings_.gates() * hidden;
    const View from_input = binder.allocate(DataType::kFloat32, {steps, batch, width}, natural_order(3));
    const View from_state = binder.allocate(DataType::kFloat32, {batch, width}, natural_order(2));
    const View weights = item(binder.input(kStateWeights), direction).permuted({1, 0});
    const View bias = binder.contiguous(item(binder.input(kBias), direction));
    const View lengths = binder.contiguous(binder.input(kLengths));
    emit_gemm(binder, tensor_cores_, x, item(binder.input(kInputWeights), direction).permuted({1, 0}), from_input);

    const auto multiply = [&](const View& rows, int64_t first, int64_t count) {
      emit_gemm(binder, tensor_cores_, rows, weights.sliced(1, first, count), from_state.sliced(1, first, count));
    };
    const auto emit_cell = [&](Kind kind, int64_t time, const View& output) {
      Emitter<RecurrentCell> kernel;
      kernel->kind = kind;
      kernel->batch = batch;
      kernel->hidden = hidden;
      kernel->time = time;
      kernel->steps = steps;
      kernel->output_stride = output.exists() ? output.strides[0] : 0;
      kernel.reads(kernel->from_input, item(from_input, time));
      kernel.reads(kernel->from_state, from_state);
      kernel.reads(kernel->bias, bias);
      kernel.reads(kernel->lengths, lengths);
      kernel.writes(kernel->state, state);
      kernel.writes(kernel->cell, cell);
      kernel.writes(kernel->output, output);
      kernel.work().reads.insert(kernel.work().reads.end(), {state, cell});
      kernel.emit(binder, "recurrent cell");
    };
    const bool resets_first = !is_lstm() && !settings_.linear_before_reset;
    const View reset = resets_first ? binder.allocate(DataType::kFloat32, state.shape, natural_order(2)) : View();
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time = settings_.runs_backward(direction) ? steps - 1 - step : step;
      multiply(state, 0, resets_first ? 2 * hidden : width);
      if (resets_first) {
        emit_cell(Kind::kGruReset, time, reset);
        multiply(reset, 2 * hidden, hidden);
      }
      emit_cell(is_lstm() ? Kind::kLstm : resets_first ? Kind::kGru : Kind::kGruLinearBeforeReset, time, item(y, time));
    }
  }

  RecurrentSettings settings_;
  TensorCores tensor_cores_;
};

}  // namespace

std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  const auto& settings = *static_cast<const RecurrentSettings*>(node.prepared.get());
  if (!settings.has_usual_gates() || node.input(kPeepholes)) return nullptr;
  return std::make_unique<RecurrentKernel>(settings, lowering.precision().tensor_cores);
}

}  // namespace ferrule::cuda
