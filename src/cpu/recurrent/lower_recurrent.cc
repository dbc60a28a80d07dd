// LSTM, GRU and RNN. The inputs of all steps are multiplied at once, which leaves only the state's GEMM to each step.
#include "ops/recurrent.h"

#include "cpu/gemm/lower_gemm.h"
#include "cpu/recurrent/recurrence.h"

namespace ferrule::cpu {
namespace {

using enum RecurrentInput;

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const Lowering& lowering, const RecurrentSettings& settings, const Constant& input_weights,
                  const Constant& state_weights)
      : simd_(lowering.simd),
        settings_(settings),
        inputs_(input_weights.shape()[2]),
        hidden_(state_weights.shape()[2]),
        input_weights_(
            pack_constant(lowering, input_weights, {inputs_, input_weights.shape()[1], /*transposed=*/true})),
        state_weights_(pack_constant(lowering, state_weights, {hidden_, hidden_, /*transposed=*/true})) {}

  bool has_packed(size_t input) const override { return input == kInputWeights || input == kStateWeights; }

  bool bind(Binder& binder) const override {
    const View sequence = steps_first(binder.input(kSequence));
    const Recurrence::Sizes sizes{sequence.shape[0], sequence.shape[1], hidden_};
    const int64_t directions = settings_.directions();
    const Recurrence recurrence(cell(), sizes, state_weights_);
    const int64_t width = recurrence.gates() * hidden_;

    std::array<View, 2> projections;
    for (int64_t direction = 0; direction < directions; ++direction) {
      Sums sums = Sums::plain(binder, {sizes.steps * sizes.batch, width});
      projections.at(direction) = sums.work.writes[0];
      if (sizes.steps > 0) emit_gemm(binder, simd_, sequence, {input_weights_.item(direction)}, sums);
    }
    const View state = start_state(binder, kInitialState, sizes.batch);
    const View cell = is_lstm() ? start_state(binder, kInitialCell, sizes.batch) : View();
    // Exports go on to put the directions of each step side by side.
    const View outputs = binder.allocate_output(0, settings_.batch_first ? Axes{1, 0, 2, 3} : Axes{0, 2, 1, 3});
    const View bias = binder.contiguous(binder.input(kBias));
    const View lengths = binder.contiguous(binder.input(kLengths));
    const View work = binder.allocate_floats(directions * recurrence.work_size());

    binder.emit({.kernel = "recurrence",
                 .reads = {projections[0], projections[1], bias, lengths, state, cell},
                 .writes = {outputs, state, cell, work},
                 .flops = 2.0 * static_cast<double>(directions * sizes.steps * sizes.batch * width * hidden_),
                 .weight_bytes = directions * recurrence.gates() * state_weights_.byte_size()},
                [=, this](const Frame& frame) {
                  std::array<Recurrence::Pass, 2> passes;
                  for (int64_t direction = 0; direction < directions; ++direction) {
                    const auto part = [&](const View& view, int64_t size) {
                      return view.exists() ? frame.at(view.address) + direction * size : nullptr;
                    };
                    passes.at(direction) = {
                        .is_backward = settings_.runs_backward(direction),
                        .rectifies = settings_.activations.at(direction)[0].kind == GateActivation::Kind::kRelu,
                        .projections = frame.at(projections.at(direction).address),
                        .weights = state_weights_.item(direction * recurrence.gates()),
                        .bias = part(bias, 2 * width),
                        .lengths = frame.at<int32_t>(lengths.address),
                        .state = part(state, sizes.batch * hidden_),
                        .cell = part(cell, sizes.batch * hidden_),
                        .outputs = part(outputs, hidden_),
                        .output_stride = directions * hidden_,
                        .work = part(work, recurrence.work_size())};
                  }
                  recurrence.run(cores_of(simd_, frame), std::span(passes).first(directions));
                });
    if (binder.output(1).exists()) binder.set_output(1, steps_first(state));
    if (binder.output(2).exists()) binder.set_output(2, steps_first(cell));
    return true;
  }

 private:
  bool is_lstm() const { return settings_.cell == RecurrentSettings::Cell::kLstm; }
  Recurrence::Cell cell() const {
    if (is_lstm()) return Recurrence::Cell::kLstm;
    if (settings_.cell == RecurrentSettings::Cell::kRnn) return Recurrence::Cell::kRnn;
    return settings_.linear_before_reset ? Recurrence::Cell::kGruLinearBeforeReset : Recurrence::Cell::kGru;
  }

  // Between the node's layout and the one with the batch second, either way.
  View steps_first(const View& view) const { return settings_.batch_first ? view.permuted({1, 0, 2}) : view; }

  View start_state(Binder& binder, RecurrentInput initial, int64_t batch) const {
    View state = binder.allocate(DataType::kFloat32, {settings_.directions(), batch, hidden_}, natural_order(3));
    const View& given = binder.input(initial);
    binder.copy(given.exists() ? steps_first(given) : binder.constant(Tensor::scalar(0.0F)).broadcast(state.shape),
                state);
    return state;
  }

  const SimdKernels& simd_;
  RecurrentSettings settings_;
  int64_t inputs_;
  int64_t hidden_;
  PackedMatrix input_weights_;
  PackedMatrix state_weights_;
};

}  // namespace

std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  const auto& settings = *static_cast<const RecurrentSettings*>(node.prepared.get());
  const auto can_pack = [&](RecurrentInput input) {
    const Constant* const weights = lowering.group.constant(node.input(input));
    return weights && weights->byte_size() > 0 && weights->shape().size() == 3 &&
           weights->shape()[1] == settings.gates() * node.input(kStateWeights)->info.dim(2);
  };
  if (!settings.has_usual_gates() || node.input(kPeepholes) || !can_pack(kStateWeights) || !can_pack(kInputWeights)) {
    return nullptr;
  }
  return std::make_unique<RecurrentKernel>(lowering, settings, *node.input(kInputWeights)->constant(),
                                           *node.input(kStateWeights)->constant());
}

}  // namespace ferrule::cpu
