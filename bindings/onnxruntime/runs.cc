// Runs, with lists of values or with a binding.
#include "core/task_queue.h"
#include "cuda/gpu_driver.h"
#include "objects.h"

namespace ferrule::ort {
namespace {

struct Port {
  std::string name;
  Value value{};
  bool is_given = false;  ///< If an output is not, each run makes it a new value,
  Device device{};        ///< on this device.
};

struct Binding {
  std::shared_ptr<ferrule_session> session;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
};

void bind(std::vector<Port>& ports, Port port) {
  const auto found = std::ranges::find(ports, port.name, &Port::name);
  (found == ports.end() ? ports.emplace_back() : *found) = std::move(port);
}

bool has_input(const ferrule_session* session, std::string_view name) {
  for (const int role : {FERRULE_INPUT, FERRULE_OVERRIDABLE_INITIALIZER}) {
    for (size_t i = 0; i < ferrule_session_count(session, role); ++i) {
      if (ferrule_session_spec(session, role, i)->name == name) return true;
    }
  }
  return false;
}

std::vector<Port> ports_of(const char* const* names, const Value* const* values, size_t count) {
  std::vector<Port> ports;
  ports.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const Value* const value = not_null(values)[i];
    ports.push_back({not_null(not_null(names)[i]), value ? *value : Value(), value != nullptr});
  }
  return ports;
}

std::shared_ptr<ferrule_cancellation> cancellation_of(const RunOptions* options) {
  return options ? options->cancellation : nullptr;
}

void run(Binding& binding, const ferrule_cancellation* cancellation) {
  std::vector<const char*> names;
  std::vector<ferrule_value*> values;
  std::vector<Device> devices;
  for (const Port& port : binding.inputs) {
    names.push_back(port.name.c_str());
    values.push_back(port.value.handle.get());
  }
  for (const Port& port : binding.outputs) {
    names.push_back(port.name.c_str());
    values.push_back(port.is_given ? port.value.handle.get() : nullptr);
    devices.push_back(port.device);
  }
  const size_t first_output = binding.inputs.size();
  c::run(*binding.session, c::feed_of(names.data(), values.data(), first_output),
         std::span(names).subspan(first_output), std::span(values).subspan(first_output), devices,
         c::run_options_of(cancellation));
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    Port& output = binding.outputs[i];
    if (!output.is_given) output.value.handle.reset(values[first_output + i], ferrule_value_release);
  }
}

void run_into(Binding binding, const ferrule_cancellation* cancellation, Value** outputs) {
  run(binding, cancellation);
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    if (!binding.outputs[i].is_given) outputs[i] = new Value(binding.outputs[i].value);
  }
}

void add_binding_slots(Table& table) {
  table.add("CreateIoBinding", [](const Session& session) { return std::make_unique<Binding>(session.handle); });
  table.add_release<Binding>("ReleaseIoBinding");
  table.add("BindInput", [](Binding& binding, std::string_view name, const Value& value) {
    if (!has_input(binding.session.get(), name))
      throw Status(kFail, "the model has no input '" + std::string(name) + "'");
    bind(binding.inputs, {std::string(name), value, true});
  });
  table.add("BindOutput", [](Binding& binding, std::string_view name, const Value& value) {
    bind(binding.outputs, {std::string(name), value, true});
  });
  table.add("BindOutputToDevice", [](Binding& binding, std::string_view name, const MemoryInfo& info) {
    bind(binding.outputs, {.name = std::string(name), .device = info.device()});
  });
  table.add_as_it_is(
      "ClearBoundInputs", +[](Binding* binding) {
        if (binding) binding->inputs.clear();
      });
  table.add_as_it_is(
      "ClearBoundOutputs", +[](Binding* binding) {
        if (binding) binding->outputs.clear();
      });
  table.add("SynchronizeBoundInputs", [](Binding& binding) {
    for (const Port& port : binding.inputs) {
      if (const Device device = port.value.device(); !device.is_cpu()) cuda::wait_for_device(device);
    }
  });
  // A run has ended when it returns.
  table.add("SynchronizeBoundOutputs", [](Binding&) {});
  table.add("RunWithBinding", [](const Session& session, const RunOptions* options, Binding& binding) {
    require(session.handle == binding.session, "the binding belongs to another session");
    run(binding, cancellation_of(options).get());
  });
  table.add("GetBoundOutputNames", [](const Binding& binding, Allocator& allocator, char*& names, size_t*& lengths) {
    std::string joined;
    lengths = allocator.array<size_t>(binding.outputs.size());
    for (size_t i = 0; i < binding.outputs.size(); ++i) {
      joined += binding.outputs[i].name;
      lengths[i] = binding.outputs[i].name.size();
    }
    names = binding.outputs.empty() ? nullptr : allocator.copy(joined);
    return binding.outputs.size();
  });
  table.add("GetBoundOutputValues", [](const Binding& binding, Allocator& allocator, Value**& values) {
    values = allocator.array<Value*>(binding.outputs.size());
    for (size_t i = 0; i < binding.outputs.size(); ++i) values[i] = new Value(binding.outputs[i].value);
    return binding.outputs.size();
  });
}

}  // namespace

void add_run_slots(Table& table) {
  using Names = const char* const*;
  using Callback = void (*)(void* context, Value** outputs, size_t count, Status* status);
  add_binding_slots(table);
  table.add("Run", [](const Session& session, const RunOptions* options, Names input_names, const Value* const* inputs,
                      size_t input_count, Names output_names, size_t output_count, Value** outputs) {
    run_into(
        {session.handle, ports_of(input_names, inputs, input_count), ports_of(output_names, outputs, output_count)},
        cancellation_of(options).get(), outputs);
  });
  table.add("RunAsync", [](const Session& session, const RunOptions* options, Names input_names,
                           const Value* const* inputs, size_t input_count, Names output_names, size_t output_count,
                           Value** outputs, Callback callback, void* context) {
    const Binding binding{session.handle, ports_of(input_names, inputs, input_count),
                          ports_of(output_names, outputs, output_count)};
    submit_async_run([=, callback = not_null(callback), cancellation = cancellation_of(options)] {
      Status* status = nullptr;
      try {
        run_into(binding, cancellation.get(), outputs);
      } catch (const std::exception&) {
        status = current_status();
      }
      callback(context, outputs, status ? 0 : output_count, status);
    });
  });
}

}  // namespace ferrule::ort
