// Engine, what it reports, and ExecutionContext.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "interrupts.h"

namespace ferrule::python {
namespace {

nb::object report(const char* type) { return nb::module_::import_("ferrule._reports").attr(type); }

nb::object to_size(const Dimension& dimension) {
  if (dimension.size != Dimension::kDynamic) return nb::int_(dimension.size);
  return dimension.name.empty() ? nb::none() : to_str(dimension.name);
}

nb::list describe(const std::vector<ValueSpec>& specs) {
  nb::list described;
  for (const ValueSpec& spec : specs) {
    nb::list shape;
    for (const Dimension& dimension : spec.shape.value_or(std::vector<Dimension>())) shape.append(to_size(dimension));
    described.append(report("NodeArg")(to_str(spec.name), to_str(spec.type_name()), shape));
  }
  return described;
}

nb::object describe(const ModelMetadata& metadata) {
  nb::dict custom;
  for (const auto& [key, value] : metadata.custom) custom[to_str(key)] = to_str(value);
  nb::dict described;
  described["producer_name"] = to_str(metadata.producer_name);
  described["graph_name"] = to_str(metadata.graph_name);
  described["graph_description"] = to_str(metadata.graph_description);
  described["domain"] = to_str(metadata.domain);
  described["description"] = to_str(metadata.description);
  described["version"] = metadata.version;
  described["custom_metadata_map"] = custom;
  return report("ModelMetadata")(**described);
}

double in_seconds(std::chrono::nanoseconds time) { return std::chrono::duration<double>(time).count(); }

/// A list of the dataclass `type`, each made of the tuple that `fields_of` gives.
template <class Item, class FieldsOf>
nb::list list_of(const char* type, const std::vector<Item>& items, FieldsOf fields_of) {
  const nb::object make = report(type);
  nb::list result;
  for (const Item& item : items) result.append(make(*fields_of(item)));
  return result;
}

void define_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile", "The timed steps of some runs.")
      .def_prop_ro(
          "events",
          [](const Profile& self) {
            return list_of("ProfileEvent", self.events, [](const ProfileEvent& event) {
              return nb::make_tuple(to_str(event.node), to_str(event.op_type), event.kernel, event.device.name(),
                                    event.run, event.thread, in_seconds(event.start), in_seconds(event.duration),
                                    event.flops, event.bytes, event.tasks);
            });
          },
          "One for each call of a kernel.")
      .def_ro("dropped_events", &Profile::dropped_events,
              "How many of the oldest events were dropped, once there were about half a million.")
      .def(
          "by_node",
          [](const Profile& self) {
            return list_of("NodeTime", self.by_node(), [](const NodeTime& total) {
              return nb::make_tuple(to_str(total.node), to_str(total.op_type), total.calls, in_seconds(total.duration));
            });
          },
          "The events of each node added up, the slowest node first.")
      .def("chrome_trace", &Profile::chrome_trace, "JSON for chrome://tracing and Perfetto.");
}

/// A context, and the engine that says how to read its inputs.
struct PythonContext {
  void set_input(nb::handle key, nb::handle object) {
    const std::string name = from_str(key);
    for (const auto* specs : {&engine.inputs(), &engine.overridable_initializers()}) {
      const auto found = std::ranges::find(*specs, name, &ValueSpec::name);
      if (found != specs->end())
        return context.set_input(name, InputReader(/*lasting=*/true).read_input(object, *found));
    }
    context.set_input(name, {});  // The engine refuses the name, and lists the right ones.
  }

  Engine engine;
  ExecutionContext context;
};

void define_context(nb::module_& module) {
  nb::class_<PythonContext>(module, "ExecutionContext",
                            "Runs one request at a time on an Engine, whose weights it shares.")
      .def("set_input", &PythonContext::set_input, "name"_a, "value"_a.none(), "Sets an input for all later runs.")
      .def(
          "bind_output",
          [](PythonContext& self, nb::handle name, nb::handle array) {
            self.context.bind_output(from_str(name), writable_tensor(array));
          },
          "name"_a, "array"_a,
          "Makes later runs write an output into an array, which must be contiguous and have its type and shape.")
      .def(
          "select_outputs",
          [](PythonContext& self, nb::handle names) {
            without_gil([&, outputs = names_from(names, "the selection")] { self.context.select_outputs(outputs); });
          },
          "names"_a, "Makes later runs compute only these outputs. An empty list means all.")
      .def(
          "reset", [](PythonContext& self) { self.context.reset(); }, WithoutGil(),
          "Forgets the inputs, bindings, addresses, selection and results. Plans are kept.")
      .def(
          "set_input_shape",
          [](PythonContext& self, nb::handle name, nb::handle shape) {
            self.context.set_input_shape(from_str(name), from_sizes(shape));
          },
          "name"_a, "shape"_a,
          "Gives the shape of an input that is set by its address, if the model leaves sizes open.")
      .def(
          "set_tensor_address",
          [](PythonContext& self, nb::handle name, const DeviceBuffer& buffer) {
            self.context.set_tensor_address(from_str(name), buffer);
          },
          "name"_a, "address"_a,
          "Says where the row-major elements of an input or output are. Memory that is given as a plain address must "
          "last until the run has ended.")
      .def(
          "set_tensor_address",
          [](PythonContext& self, nb::handle name, uintptr_t address) {
            void* const memory = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
            self.context.set_tensor_address(from_str(name), memory);
          },
          "name"_a, "address"_a)
      .def(
          "tensor_shape",
          [](PythonContext& self, nb::handle name) {
            return to_tuple(without_gil([&, key = from_str(name)] { return self.context.tensor_shape(key); }));
          },
          "name"_a, "The shape of an input, or what follows from those for an output. An unknown size is -1.")
      .def(
          "run",
          [](PythonContext& self, nb::handle options) {
            run_interruptibly(run_options_from(options), [&](const RunOptions& stop) { self.context.run(stop); });
          },
          "run_options"_a = nb::none(), "Runs on the inputs that are set, and waits for the end.")
      .def(
          "enqueue",
          [](PythonContext& self, nb::handle stream, nb::handle options) {
            without_gil([&, chosen = stream_from(stream, Device()), stop = run_options_from(options)] {
              self.context.enqueue(chosen, stop);
            });
          },
          "stream"_a = nb::none(), "run_options"_a = nb::none(),
          "Has a stream do a run, with the inputs and addresses that are set now.")
      .def(
          "output",
          [](PythonContext& self, nb::handle name) {
            return to_python(without_gil([&, key = from_str(name)] { return self.context.output(key); }));
          },
          "name"_a, "A result of the last run, which must have ended.");
}

}  // namespace

void define_engine(nb::module_& module) {
  define_profile(module);
  define_context(module);
  nb::class_<Engine>(module, "Engine", "A compiled model with its weights. Any thread may use it.")
      .def_prop_ro(
          "inputs", [](const Engine& self) { return describe(self.inputs()); }, "The inputs that a run needs.")
      .def_prop_ro(
          "outputs", [](const Engine& self) { return describe(self.outputs()); }, "The outputs, in the model's order.")
      .def_prop_ro(
          "overridable_initializers", [](const Engine& self) { return describe(self.overridable_initializers()); },
          "Further inputs, for which the model holds a default.")
      .def_prop_ro(
          "metadata", [](const Engine& self) { return describe(self.metadata()); }, "What the model says about itself.")
      .def_prop_ro(
          "io_tensors",
          [](const Engine& self) {
            return list_of("IoTensor", self.io_tensors(), [](const IoTensor& tensor) {
              return nb::make_tuple(
                  to_str(tensor.name), tensor.direction == IoTensor::Direction::kInput ? "input" : "output",
                  to_dtype(tensor.type), tensor.shape ? nb::object(to_tuple(*tensor.shape)) : nb::none());
            });
          },
          "The inputs and then the outputs that are plain tensors.")
      .def_prop_ro(
          "devices",
          [](const Engine& self) {
            nb::list names;
            for (const Device device : self.devices()) names.append(device.name());
            return names;
          },
          "The names of the devices in use, the most preferred first.")
      .def(
          "placement",
          [](const Engine& self) {
            return list_of("NodePlacement", self.placement(), [](const NodePlacement& node) {
              return nb::make_tuple(to_str(node.node), to_str(node.op_type), node.device.name());
            });
          },
          "The device of each node of the optimized graph.")
      .def(
          "create_context", [](const Engine& self) { return PythonContext{self, self.create_context()}; },
          "Makes a context, which runs one request at a time.")
      .def(
          "memory_usage",
          [](const Engine& self) {
            const MemoryUsage usage = self.memory_usage();
            return report("MemoryUsage")(usage.in_use, usage.reserved, usage.peak, usage.allocations, usage.plans);
          },
          "The bytes that activations and plans take.")
      .def("trim", &Engine::trim, "Frees idle arenas and plans, and returns the size of those arenas.")
      .def("take_profile", &Engine::take_profile,
           "What has been recorded since the last call. It raises unless profiling is on.");
}

}  // namespace ferrule::python
