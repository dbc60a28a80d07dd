#include <algorithm>

#include "compiler/engine_internals.h"
#include "core/host_queue.h"
#include "core/tensor_internals.h"
#include "plan/input_check.h"
#include "plan/runner.h"
#include "plan/segment_shapes.h"
#include "session/session_internals.h"

namespace ferrule {
namespace {

/// Memory that was given by its address. It becomes a tensor once its shape and its device are known.
struct Memory {
  void* address = nullptr;
  std::optional<DeviceBuffer> buffer{};

  Tensor as_tensor(std::string_view name, DataType type, const Shape& shape, Device device) const {
    check(type != DataType::kUndefined && type != DataType::kString,
          "'{}' is not a tensor of numbers, so it cannot be given by its address", name);
    if (!buffer) return Tensor::borrow_on(device, type, shape, address);
    Tensor tensor = Tensor::borrow_on(buffer->device(), type, shape, address, std::make_shared<DeviceBuffer>(*buffer));
    check(tensor.byte_size() <= buffer->size(), "'{}' is {}{}, which takes {} bytes, but its buffer has only {}", name,
          type, shape, tensor.byte_size(), buffer->size());
    return tensor;
  }
};

}  // namespace

struct ExecutionContext::Impl {
  explicit Impl(std::shared_ptr<const CompiledModel> shared)
      : model(std::move(shared)),
        runner(std::make_shared<Runner>(model)),
        request(*model),
        input_shapes(request.inputs.size()) {}

  std::optional<Shape> input_shape(size_t position) const {
    if (input_shapes[position]) return input_shapes[position];
    for (const Value* value : {&request.inputs[position], &model->defaults[position]}) {
      if (value->is_tensor()) return value->tensor().shape();
    }
    return ValueInfo::of(model->input_spec(position)).static_shape();
  }

  const std::optional<Shape>& output_shape(size_t position) {
    std::vector<std::optional<Shape>> shapes(request.inputs.size());
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = input_shape(i);
    if (predicted.empty() || shapes != predicted_for) {
      std::vector<Value> inputs(shapes.size());
      for (size_t i = 0; i < shapes.size(); ++i) {
        const ValueInfo declared = ValueInfo::of(model->input_spec(i));
        if (const std::optional<Shape>& shape = shapes[i];
            shape && declared.is_plain_tensor() && declared.type != DataType::kUndefined) {
          inputs[i] = TensorInternals::without_elements(declared.type, *shape);
        }
      }
      predicted = predict_shapes(*model->graph, inputs);
      predicted_for = std::move(shapes);
    }
    return predicted[position];
  }

  const ValueInfo& output_info(size_t position) const { return model->graph->graph().outputs()[position]->info; }

  void set_address(std::string_view name, Memory memory) {
    check(memory.address != nullptr, "the address of '{}' is null", name);
    if (model->input_positions.contains(name)) {
      input_memory[model->input_position(name)] = std::move(memory);
    } else {
      check(model->output_positions.contains(name), "the model has no input or output '{}'", name);
      output_memory[model->output_position(name)] = std::move(memory);
    }
    resolved_for.reset();
  }

  void resolve_addresses(Device device) {
    if (resolved_for == device) return;
    for (const auto& [position, memory] : input_memory) {
      const ValueSpec& spec = model->input_spec(position);
      const std::optional<Shape> shape = input_shape(position);
      if (!shape)
        fail(ErrorCode::kInvalidArgument, "the shape of input '{}' has not been set; the model declares {}", spec.name,
             spec);
      request.inputs[position] = checked_input(spec, memory.as_tensor(spec.name, spec.type, *shape, device));
    }
    if (!output_memory.empty()) request.require_inputs(*model);
    for (const auto& entry : output_memory) request.bindings[entry.first] = {};
    for (const auto& [position, memory] : output_memory) {
      const std::string& name = model->outputs[position].name;
      const DataType type = output_info(position).is_plain_tensor() ? output_info(position).type : DataType::kUndefined;
      if (const std::optional<Shape>& shape = output_shape(position)) {
        bind(position, {memory.as_tensor(name, type, *shape, device)});
      } else if (memory.buffer) {
        const auto count = static_cast<int64_t>(memory.buffer->size() / std::max<size_t>(element_size(type), 1));
        bind(position, {memory.as_tensor(name, type, {count}, device), /*is_loose=*/true});
      } else {
        fail(ErrorCode::kInvalidArgument,
             "the shape of output '{}' depends on data, so it needs a DeviceBuffer, whose size is known", name);
      }
    }
    resolved_for = device;
  }

  void bind(size_t position, Request::Binding binding) {
    for (size_t other = 0; other < request.bindings.size(); ++other) {
      check(other == position || !request.bindings[other].exists() ||
                !shares_memory(request.bindings[other].tensor, binding.tensor),
            "outputs '{}' and '{}' cannot be bound to the same memory", model->outputs[other].name,
            model->outputs[position].name);
    }
    request.bindings[position] = std::move(binding);
  }

  std::shared_ptr<const CompiledModel> model;
  std::shared_ptr<Runner> runner;  // Shared with the runs that wait in streams.
  Request request;

  std::vector<std::optional<Shape>> input_shapes;
  std::map<size_t, Memory> input_memory;
  std::map<size_t, Memory> output_memory;
  std::optional<Device> resolved_for;  // The device of the addresses, while the request is up to date with them.
  std::vector<std::optional<Shape>> predicted_for;
  std::vector<std::optional<Shape>> predicted;
};

ExecutionContext::ExecutionContext(const Engine& engine)
    : impl_(std::make_unique<Impl>(EngineInternals::model_of(engine))) {}
ExecutionContext::ExecutionContext(ExecutionContext&&) noexcept = default;
ExecutionContext& ExecutionContext::operator=(ExecutionContext&&) noexcept = default;
ExecutionContext::~ExecutionContext() = default;

void ExecutionContext::set_input(std::string_view name, const Value& value) {
  const size_t position = impl_->model->input_position(name);
  impl_->request.inputs[position] = checked_input(impl_->model->input_spec(position), value);
  impl_->input_shapes[position].reset();
  impl_->input_memory.erase(position);
  impl_->resolved_for.reset();
}

void ExecutionContext::bind_output(std::string_view name, Tensor tensor) {
  const size_t position = impl_->model->output_position(name);
  check(tensor.type() != DataType::kUndefined && tensor.type() != DataType::kString && tensor.is_contiguous(),
        "output '{}' can be bound only to a contiguous tensor of numbers", name);
  impl_->bind(position, {std::move(tensor)});
  impl_->output_memory.erase(position);
}

void SessionInternals::deliver_on(ExecutionContext& context, std::string_view name, Device device) {
  context.impl_->request.destinations[context.impl_->model->output_position(name)] = device;
}

void SessionInternals::deliver_all_on_host(ExecutionContext& context) {
  std::ranges::fill(context.impl_->request.destinations, Device());
}

void ExecutionContext::select_outputs(std::span<const std::string> names) {
  SmallVector<size_t, 32> positions;
  for (const std::string& name : names) positions.push_back(impl_->model->output_position(name));
  impl_->runner->forget_results();
  std::vector<bool>& selected = impl_->request.selected;
  selected.assign(selected.size(), names.empty());
  for (const size_t position : positions) selected[position] = true;
}

void ExecutionContext::reset() {
  std::ranges::fill(impl_->request.inputs, Value());
  std::ranges::fill(impl_->request.bindings, Request::Binding());
  std::ranges::fill(impl_->request.destinations, std::nullopt);
  std::ranges::fill(impl_->input_shapes, std::nullopt);
  impl_->input_memory.clear();
  impl_->output_memory.clear();
  select_outputs({});
}

void ExecutionContext::set_input_shape(std::string_view name, const Shape& shape) {
  const size_t position = impl_->model->input_position(name);
  const ValueSpec& spec = impl_->model->input_spec(position);
  impl_->input_shapes[position] =
      checked_input(spec, TensorInternals::without_elements(spec.type, shape)).tensor().shape();
  impl_->request.inputs[position] = {};
  impl_->resolved_for.reset();
}

void ExecutionContext::set_tensor_address(std::string_view name, void* address) { impl_->set_address(name, {address}); }

void ExecutionContext::set_tensor_address(std::string_view name, const DeviceBuffer& buffer) {
  impl_->set_address(name, {buffer.data(), buffer});
}

Shape ExecutionContext::tensor_shape(std::string_view name) const {
  const CompiledModel& model = *impl_->model;
  if (model.input_positions.contains(name)) {
    const size_t position = model.input_position(name);
    const std::optional<Shape> shape = impl_->input_shape(position);
    return shape ? *shape : ValueInfo::of(model.input_spec(position)).sizes(name);
  }
  check(model.output_positions.contains(name), "the model has no input or output '{}'", name);
  const size_t position = model.output_position(name);
  if (const std::optional<Shape>& shape = impl_->output_shape(position)) return *shape;
  const std::optional<Value> result = impl_->runner->result(position);
  return result ? result->tensor().shape() : impl_->output_info(position).sizes(name);
}

void ExecutionContext::run(const RunOptions& options) {
  impl_->resolve_addresses(Device());
  impl_->runner->run(impl_->request, options);
}

void ExecutionContext::enqueue(const Stream& stream, const RunOptions& options) {
  impl_->resolve_addresses(stream.device());
  impl_->request.require_inputs(*impl_->model);
  if (!stream.device().is_cpu()) return impl_->runner->run(impl_->request, options, &stream);
  dynamic_cast<HostQueue&>(*Queue::of(stream)).submit([runner = impl_->runner, request = impl_->request, options] {
    runner->run(request, options);
  });
}

Value ExecutionContext::output(std::string_view name) const {
  const size_t position = impl_->model->output_position(name);
  check(impl_->request.selected[position], "output '{}' is not among the selected ones", name);
  std::optional<Value> result = impl_->runner->result(position);
  if (!result) fail(ErrorCode::kInvalidArgument, "output '{}' has no value, because no run has succeeded", name);
  return *std::move(result);
}

}  // namespace ferrule
