#include "plan/plan.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/integer_math.h"
#include "core/limits.h"
#include "core/tensor_internals.h"
#include "plan/layout_assignment.h"
#include "plan/segment_shapes.h"

namespace ferrule {
namespace {

class SegmentBinder {
 public:
  SegmentBinder(const CompiledGraph& graph, const Program& program, const Stage& segment, std::span<const Value> values,
                Environment& environment, Layouts layouts)
      : layouts_(layouts),
        graph_(graph),
        program_(program),
        threads_(environment.threads.width()),
        limits_(environment.limits),
        shapes_(program, segment, values, environment) {
    for (const Stage::Input& input : segment.inputs) add_input(input, values[input.slot].tensor());
    assigned_ = assign_layouts(shapes_, segment.inputs,
                               layouts == Layouts::kRowMajor ? segment.outputs : std::span<const SlotId>());
    list_.steps.reserve(shapes_.to_run().size());
    for (const Instruction* instruction : std::views::reverse(shapes_.to_run())) note_destinations(*instruction);
    for (const Instruction* instruction : shapes_.to_run()) emit(*instruction);
    for (const SlotId slot : segment.outputs) add_output(slot, std::ranges::count(segment.outputs_on_host, slot) > 0);
  }

  Plan finish(bool in_waves) && {
    plan_.arena = plan_arena(list_, in_waves);
    if (graph_.backends().size() > 1) plan_.stretches = find_stretches(list_);
    shapes_.release_values();  // What the engine does not own is now the list's alone.
    for (StepList::BufferInfo& buffer : list_.buffers) {
      // Not `mutable_data`, which would count as overwriting it.
      plan_.buffers.push_back(static_cast<std::byte*>(const_cast<void*>(buffer.constant.data())));
      if (TensorInternals::is_sole_owner(buffer.constant) || !buffer.constant.device().is_cpu()) {
        plan_.constants.push_back(std::move(buffer.constant));
      }
    }
    plan_.steps = std::move(list_.steps);
    for (const Step& step : plan_.steps) {
      const auto bytes = static_cast<size_t>(round_up(static_cast<int64_t>(step.scratch_bytes), kBufferAlignment));
      plan_.scratch_stride = std::max(plan_.scratch_stride, bytes);
      plan_.is_on_cpu &= step.device.is_cpu();
    }
    return std::move(plan_);
  }

 private:
  using State = SegmentShapes::State;

  Binder binder_on(Device device, const Operation& operation, std::span<const Binder::Input> inputs = {},
                   std::span<View> outputs = {}) {
    const Backend* const backend = graph_.backend_of(device);
    return {list_, backend ? *backend : *graph_.backends().back(), threads_, operation, inputs, outputs};
  }

  View add_buffer(DataType type, const Shape& shape, Device device) {
    return list_.add_buffer(type, shape, natural_order(shape.size()), /*is_temporary=*/false, device);
  }

  const View& view_of(SlotId slot) {
    State& known = shapes_.state(slot);
    if (known.view.address.buffer < 0 && known.value) known.view = list_.add_constant(*known.value);
    return known.view;
  }

  // A value as `reader` needs it: on a device, and stored as its own type unless `takes_fp16`.
  View view_for(const Operation& reader, SlotId slot, Device device, bool takes_fp16) {
    const View& view = view_of(slot);
    if (view.address.buffer < 0) return view;
    State& known = shapes_.state(slot);
    const Device home = list_.device_of(view);
    if (home == device)
      return takes_fp16 || view.type == known.info.type ? view
                                                        : binder_on(home, reader).converted(view, known.info.type);
    for (const View& copy : known.copies) {
      if (list_.device_of(copy) == device) return copy;
    }
    const std::vector<Tensor>& uploaded = program_.slots[slot].copies;
    if (const auto found = std::ranges::find(uploaded, device, &Tensor::device); found != uploaded.end()) {
      return known.copies.emplace_back(list_.add_constant(*found));
    }
    const Device from = device.is_cpu() ? home : Device();
    const View source = view_for(reader, slot, from, /*takes_fp16=*/false);
    return known.copies.emplace_back(binder_on(from, reader).sent_to(device, source));
  }

  void add_input(const Stage::Input& input, const Tensor& tensor) {
    View& view = shapes_.state(input.slot).view = add_buffer(tensor.type(), tensor.shape(), tensor.device());
    if (layouts_ == Layouts::kKept) view.strides = tensor.strides();
    plan_.inputs.push_back({input.slot, view.address.buffer, tensor.type(), tensor.shape(), tensor.device(),
                            input.is_shape_tensor ? tensor.clone() : Tensor()});
  }

  // An output that fills a temporary buffer is written straight to the caller's memory. Others are copied there.
  void add_output(SlotId slot, bool is_wanted_on_host) {
    static const Operation& kOutput = *new Operation{.op_type = "output"};
    const Device home = list_.device_of(view_of(slot));
    Device device = graph_.backend_of(home) ? home : Device();
    const DataType type = shapes_.state(slot).info.type;
    View view = view_for(kOutput, slot, device, /*takes_fp16=*/true);
    if (is_wanted_on_host && !device.is_cpu()) {
      Binder binder = binder_on(std::exchange(device, Device()), kOutput);
      if (view.type != type || !view.is_contiguous()) {
        const View source = std::exchange(view, binder.allocate(type, view.shape, natural_order(view.rank())));
        binder.copy(source, view);
      }
      view = binder.sent_to(device, view);
    }
    StepList::BufferInfo& buffer = list_.buffers[view.address.buffer];
    const bool stays_as_it_is = layouts_ == Layouts::kKept && device.is_cpu() && view.size() > 0 &&
                                buffer.constant.type() == DataType::kUndefined;
    const bool fills_buffer = buffer.is_temporary && view.is_contiguous() && view.byte_size() == buffer.bytes;
    if (view.type == type && (stays_as_it_is || fills_buffer)) {
      buffer.is_temporary = false;
    } else {
      const View source = std::exchange(view, add_buffer(type, view.shape, device));
      binder_on(device, kOutput).copy(source, view);
    }
    plan_.outputs.push_back({slot,
                             view.address.buffer,
                             type,
                             view.shape,
                             device,
                             {},
                             view.strides,
                             view.address.offset,
                             list_.buffers[view.address.buffer].bytes});
  }

  // A value that is joined several times is made in the last of its places, which mostly holds the others.
  void note_destinations(const Instruction& instruction) {
    const std::optional<int64_t> joining_axis = instruction.kernel ? instruction.kernel->joining_axis() : std::nullopt;
    if (!joining_axis || instruction.outputs[0] == kNoSlot) return;
    State& joined = shapes_.state(instruction.outputs[0]);
    Binder::Destination next{.whole = &joined.view,
                             .axis = static_cast<size_t>(normalize_axis(*joining_axis, joined.view.rank()))};
    if (joined.destination.whole && joined.destination.axis == next.axis) next = joined.destination;
    for (const SlotId slot : instruction.inputs) {
      State& part = shapes_.state(slot);
      const Node* const producer = program_.slots[slot].edge->producer();
      if (part.destination.whole == nullptr && producer && producer->device == instruction.node->device)
        part.destination = next;
      next.start += part.view.shape[next.axis];
    }
  }

  // With a null kernel it emits the reference kernel. Returns false if the kernel declines.
  bool emit_with(const Instruction& instruction, const Kernel* kernel) {
    const Node& node = *instruction.node;
    const Device device = kernel ? node.device : Device();
    std::vector<Binder::Input> inputs(instruction.inputs.size());
    std::vector<View> outputs(instruction.outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const SlotId slot = instruction.inputs[i];
      if (slot != kNoSlot)
        inputs[i] = {view_for(node, slot, device, kernel && kernel->takes_fp16()), shapes_.state(slot).value};
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot) outputs[i] = shapes_.state(instruction.outputs[i]).view;
    }
    const size_t older_buffers = list_.buffers.size();
    const size_t older_steps = list_.steps.size();
    Binder binder = binder_on(device, node, inputs, outputs);
    if (binder.output().exists() && device == node.device)
      binder.set_destination(shapes_.state(instruction.outputs[0]).destination);
    if (const auto assigned = assigned_.find(&instruction); kernel && assigned != assigned_.end())
      apply_layout(assigned->second, binder, inputs);
    if (makes_nothing(instruction)) {
      for (size_t i = 0; i < outputs.size(); ++i) binder.allocate_output(i);
    } else if (kernel == nullptr) {
      binder.emit_reference();
    } else if (!kernel->bind(binder)) {
      return false;
    }
    for (size_t i = older_buffers; i < list_.buffers.size(); ++i)
      require_within(limits_, list_.buffers[i].bytes, "a temporary");
    for (const Step& step : std::span(list_.steps).subspan(older_steps))
      require_within(limits_, step.scratch_bytes, "a temporary");
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot) shapes_.state(instruction.outputs[i]).view = std::move(outputs[i]);
    }
    return true;
  }

  static void apply_layout(const AssignedLayout& assigned, Binder& binder, std::span<Binder::Input> inputs) {
    binder.set_layout(assigned.layout);
    for (const int index : assigned.copied_inputs) {
      View& view = inputs[index].view;
      view = binder.dense_along(view, assigned.layout == ChannelLayout::kChannelsLast ? 1 : view.rank() - 1);
    }
  }

  bool makes_nothing(const Instruction& instruction) {
    return std::ranges::all_of(instruction.outputs,
                               [&](SlotId slot) { return slot == kNoSlot || shapes_.state(slot).view.size() == 0; });
  }

  void emit(const Instruction& instruction) {
    try {
      if (instruction.kernel && emit_with(instruction, instruction.kernel.get())) return;
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        if (instruction.has_packed(i)) fail(ErrorCode::kInternal, "a kernel with packed weights declined to run");
      }
      for (const Instruction& part : instruction.parts) emit(part);
      if (instruction.parts.empty()) emit_with(instruction, nullptr);
    } catch (...) {
      rethrow_with_context(describe(*instruction.node));
    }
  }

  Layouts layouts_;
  const CompiledGraph& graph_;
  const Program& program_;
  int threads_;
  const Limits& limits_;
  SegmentShapes shapes_;
  AssignedLayouts assigned_;
  StepList list_;
  Plan plan_;
};

}  // namespace

bool Plan::fits(std::span<const Value> values) const {
  return std::ranges::all_of(inputs, [&](const Port& port) {
    const Tensor& tensor = values[port.slot].tensor();
    return port.describes(tensor) &&
           (port.elements.size() == 0 || std::memcmp(port.elements.data(), tensor.data(), tensor.byte_size()) == 0);
  });
}

size_t Plan::byte_size() const {
  const auto bytes_of = []<class T>(const std::vector<T>& items) { return items.capacity() * sizeof(T); };
  size_t bytes = sizeof(Plan) + bytes_of(inputs) + bytes_of(outputs) + bytes_of(steps) + bytes_of(buffers) +
                 bytes_of(constants) + bytes_of(arena.places);
  for (const Step& step : steps) bytes += step.closure_bytes;
  for (const Tensor& constant : constants) bytes += constant.byte_size();
  return bytes;
}

Plan bind_segment(const CompiledGraph& graph, const Program& program, const Stage& segment,
                  std::span<const Value> values, Environment& environment, bool in_waves, Layouts layouts) {
  return SegmentBinder(graph, program, segment, values, environment, layouts).finish(in_waves);
}

}  // namespace ferrule
