#include "runtime/plan.h"

#include <algorithm>
#include <cstring>

#include "core/data_type.h"
#include "core/integer_math.h"
#include "core/tensor_internals.h"
#include "ops/op_def.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

// Integers that follow from shapes alone are worked out once, up to this many, even if no shape depends on them.
constexpr int64_t kMostBoundElements = 1024;

class SegmentBinder {
 public:
  SegmentBinder(const Program& program, const Backend& backend, Environment& environment)
      : program_(program), backend_(backend), environment_(environment), states_(program.slots.size()) {
    // Neither grows beyond this, so pointers into them stay valid.
    storage_.reserve(program.slots.size());
    results_.reserve(program.slots.size());
  }

  Plan bind(const Stage& segment, std::span<const Value> values) && {
    for (const Stage::Input& input : segment.inputs) add_input(input, values[input.slot].tensor());
    std::vector<const Instruction*> to_run;
    for (const Stage::Entry& entry : segment.entries) {
      const Instruction& instruction = *entry.instruction;
      infer(instruction);
      entry.runs_when_bound || is_small_and_known(instruction) ? evaluate(instruction) : to_run.push_back(&instruction);
    }
    list_.steps.reserve(to_run.size());
    for (const Instruction* instruction : to_run) note_destinations(*instruction);
    for (const Instruction* instruction : to_run) emit(*instruction);
    for (const SlotId slot : segment.outputs) add_output(slot);
    plan_.arena = plan_arena(list_);
    results_.clear();  // What the engine does not own is now the list's alone.
    for (StepList::BufferInfo& buffer : list_.buffers) {
      plan_.buffers.push_back(static_cast<std::byte*>(buffer.constant.mutable_data()));
      if (TensorInternals::is_sole_owner(buffer.constant)) plan_.constants.push_back(std::move(buffer.constant));
    }
    plan_.steps = std::move(list_.steps);
    for (const Step& step : plan_.steps) {
      const auto bytes = static_cast<size_t>(round_up(static_cast<int64_t>(step.scratch_bytes), kBufferAlignment));
      plan_.scratch_stride = std::max(plan_.scratch_stride, bytes);
    }
    return std::move(plan_);
  }

 private:
  struct State {
    ValueInfo info;
    View view;                      // Without an address until a step needs one.
    const Tensor* value = nullptr;  // If it is known now.
    Binder::Destination destination{};
  };

  State& define(SlotId slot, DataType type, const Shape& shape) {
    states_[slot] =
        &storage_.emplace_back(State{ValueInfo::of(type, shape), {{}, type, shape, row_major_strides(shape)}});
    return *states_[slot];
  }

  State& state(SlotId slot) {
    if (states_[slot]) return *states_[slot];
    const Slot& constant = program_.slots[slot];
    State& added = define(slot, constant.edge->info.type, exact_shape(constant.edge->info));
    if (constant.constant.is_tensor()) added.value = &constant.constant.tensor();
    return added;
  }

  View add_buffer(const View& like) {
    return list_.add_buffer(like.type, like.shape, natural_order(like.rank()), /*is_temporary=*/false);
  }

  const View& view_of(SlotId slot) {
    State& known = state(slot);
    if (known.view.address.buffer < 0 && known.value) known.view = list_.add_constant(*known.value);
    return known.view;
  }

  void add_input(const Stage::Input& input, const Tensor& tensor) {
    State& added = define(input.slot, tensor.type(), tensor.shape());
    added.view = add_buffer(added.view);
    if (input.is_key) added.value = &tensor;
    plan_.inputs.push_back({input.slot, added.view.address.buffer, tensor.type(), tensor.shape(),
                            input.is_key ? tensor.clone() : Tensor()});
  }

  // An output that fills a temporary buffer is written straight to the caller's memory. Others are copied there.
  void add_output(SlotId slot) {
    View view = view_of(slot);
    StepList::BufferInfo& buffer = list_.buffers[view.address.buffer];
    if (buffer.is_temporary && view.is_contiguous() && view.byte_size() == buffer.bytes) {
      buffer.is_temporary = false;
    } else {
      const View source = std::exchange(view, add_buffer(view));
      static const Operation kOutput{.op_type = "output"};
      Binder(list_, backend_, environment_.threads.width(), kOutput, {}, {}).copy(source, view);
    }
    plan_.outputs.push_back({slot, view.address.buffer, view.type, view.shape});
  }

  void infer(const Instruction& instruction) {
    for (const Instruction& part : instruction.parts) infer(part);
    if (!instruction.parts.empty()) return;
    SmallVector<KnownInput> inputs(instruction.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (instruction.inputs[i] == kNoSlot) continue;
      const State& input = state(instruction.inputs[i]);
      inputs[i] = {&input.info, instruction.node->def->shape_inputs.contains(i) ? input.value : nullptr};
    }
    infos_.resize(instruction.outputs.size());
    try {
      ShapeContext::run_rule(*instruction.node, inputs, infos_);
      for (size_t i = 0; i < infos_.size(); ++i) {
        if (instruction.outputs[i] != kNoSlot) define(instruction.outputs[i], infos_[i].type, exact_shape(infos_[i]));
      }
    } catch (const Error& error) {
      fail(error.code(), "{}: {}{}", describe(*instruction.node), error.what(), origins_of_sizes(instruction));
    }
  }

  // Says which inputs of the graph the sizes that are not common to all of an instruction's inputs come from.
  std::string origins_of_sizes(const Instruction& instruction) {
    SmallVector<SlotId> slots;
    std::ranges::remove_copy(instruction.inputs, std::back_inserter(slots), kNoSlot);
    const auto is_common = [&](int64_t size) {
      return slots.size() > 1 && std::ranges::all_of(slots, [&](SlotId slot) {
               return std::ranges::count(state(slot).view.shape, size) > 0;
             });
    };
    std::string notes;
    for (const SlotId slot : slots) {
      const Shape& shape = state(slot).view.shape;
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        const Dim size = program_.slots[slot].edge->info.dim(axis);
        if (!size.symbol() || is_common(shape[axis])) continue;
        for (const SlotId input : program_.inputs) {
          const Edge& edge = *program_.slots[input].edge;
          for (int origin = 0; origin < edge.info.rank().value_or(0); ++origin) {
            const std::string note =
                format_text("; the {} comes from input '{}', axis {}", shape[axis], edge.name, origin);
            if (edge.info.dim(origin) == size && notes.find(note) == std::string::npos) notes += note;
          }
        }
      }
    }
    return notes;
  }

  bool is_small_and_known(const Instruction& instruction) {
    const OpDef& def = *instruction.node->def;
    if (def.has(kReadsOnlyShapes) && !def.has(kRandom)) return true;
    const auto is_known = [&](SlotId slot) { return slot == kNoSlot || state(slot).value != nullptr; };
    const auto is_small = [&](SlotId slot) {
      return slot == kNoSlot || (!is_float(state(slot).view.type) && state(slot).view.size() <= kMostBoundElements);
    };
    return !def.has(kRandom) && std::ranges::all_of(instruction.outputs, is_small) &&
           std::ranges::all_of(instruction.inputs, is_known);
  }

  void evaluate(const Instruction& instruction) {
    for (const Instruction& part : instruction.parts) evaluate(part);
    if (!instruction.parts.empty()) return;
    alignas(std::max_align_t) static std::byte unread;
    std::vector<Value> inputs(instruction.inputs.size());
    std::vector<Value> outputs(instruction.outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (instruction.inputs[i] == kNoSlot) continue;
      const State& input = state(instruction.inputs[i]);
      inputs[i] = input.value ? *input.value : Tensor::borrow(input.view.type, input.view.shape, &unread);
    }
    try {
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (instruction.outputs[i] == kNoSlot) continue;
        State& output = state(instruction.outputs[i]);
        output.value = &results_.emplace_back(Tensor::empty(output.view.type, output.view.shape));
        outputs[i] = *output.value;
      }
      KernelContext::run_kernel(*instruction.node, inputs, outputs, environment_);
    } catch (...) {
      rethrow_with_context(describe(*instruction.node));
    }
  }

  void note_destinations(const Instruction& instruction) {
    const std::optional<int64_t> joining_axis = instruction.kernel ? instruction.kernel->joining_axis() : std::nullopt;
    if (!joining_axis || instruction.outputs[0] == kNoSlot) return;
    View& whole = state(instruction.outputs[0]).view;
    Binder::Destination next{.whole = &whole, .axis = static_cast<size_t>(normalize_axis(*joining_axis, whole.rank()))};
    for (const SlotId slot : instruction.inputs) {
      State& part = state(slot);
      if (part.destination.whole == nullptr) part.destination = next;
      next.start += part.view.shape[next.axis];
    }
  }

  void emit(const Instruction& instruction) {
    std::vector<Binder::Input> inputs(instruction.inputs.size());
    std::vector<View> outputs(instruction.outputs.size());
    bool has_packed = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const SlotId slot = instruction.inputs[i]; slot != kNoSlot) inputs[i] = {view_of(slot), state(slot).value};
      has_packed |= instruction.has_packed(i);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot) outputs[i] = state(instruction.outputs[i]).view;
    }
    Binder binder(list_, backend_, environment_.threads.width(), *instruction.node, inputs, outputs);
    if (binder.output().exists()) binder.set_destination(state(instruction.outputs[0]).destination);
    try {
      if (std::ranges::none_of(outputs, [](const View& view) { return view.exists() && view.size() > 0; })) {
        for (size_t i = 0; i < outputs.size(); ++i) binder.allocate_output(i);
      } else if (!instruction.kernel || !instruction.kernel->bind(binder)) {
        if (has_packed) fail(ErrorCode::kInternal, "a kernel with packed weights declined to run");
        for (const Instruction& part : instruction.parts) emit(part);
        if (!instruction.parts.empty()) return;
        binder.emit_reference();
      }
    } catch (...) {
      rethrow_with_context(describe(*instruction.node));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot) state(instruction.outputs[i]).view = std::move(outputs[i]);
    }
  }

  const Program& program_;
  const Backend& backend_;
  Environment& environment_;
  std::vector<State*> states_;
  std::vector<State> storage_;
  std::vector<Tensor> results_;
  std::vector<ValueInfo> infos_;
  StepList list_;
  Plan plan_;
};

}  // namespace

bool Plan::fits(std::span<const Value> values) const {
  return std::ranges::all_of(inputs, [&](const Port& port) {
    const Tensor& tensor = values[port.slot].tensor();
    return tensor.type() == port.type && tensor.shape() == port.shape &&
           (port.key.size() == 0 || std::memcmp(port.key.data(), tensor.data(), tensor.byte_size()) == 0);
  });
}

Plan bind_segment(const Program& program, const Stage& segment, const Backend& backend, std::span<const Value> values,
                  Environment& environment) {
  return SegmentBinder(program, backend, environment).bind(segment, values);
}

}  // namespace ferrule
