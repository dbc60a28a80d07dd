// Optimizers, data, files and imported models.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/unique_ptr.h>

#include "compiler/matmul_precision.h"
#include "ferrule/train.h"
#include "gil.h"
#include "interrupts.h"
#include "tensor_casters.h"
#include "train/clipping.h"
#include "train/compiled_step.h"
#include "train/imported_module.h"
#include "train/names.h"

namespace ferrule::python {
namespace {

using Path = const std::filesystem::path&;

void define_optimizers(nb::module_& module) {
  using namespace optim;
  nb::class_<Optimizer>(module, "Optimizer")
      .def("step", &Optimizer::step)
      .def("zero_grad", &Optimizer::zero_grad)
      .def("state_dict", &Optimizer::state_dict)
      .def_prop_rw("lr", &Optimizer::learning_rate, &Optimizer::set_learning_rate);
  // The subclasses add nothing but their constructors.
  module.def("sgd",
             [](const Tensors& parameters, double lr, double momentum, double dampening, double decay, bool nesterov) {
               return Optimizer(SGD(parameters, {lr, momentum, dampening, decay, nesterov}));
             });
  module.def("adagrad", [](const Tensors& parameters, double lr, double lr_decay, double decay, double first,
                           double eps) { return Optimizer(Adagrad(parameters, {lr, lr_decay, decay, first, eps})); });
  module.def("adam", [](const Tensors& parameters, double lr, std::pair<double, double> betas, double eps, double decay,
                        bool decouples) {
    const AdamOptions options{lr, betas.first, betas.second, eps, decay};
    return decouples ? Optimizer(AdamW(parameters, options)) : Optimizer(Adam(parameters, options));
  });
  module.def("clip_grad_norm", clip_to_norm);
  module.def("clip_grad_value", clip_grad_value);
}

void define_data(nb::module_& module) {
  using data::DataLoader;
  const auto both = [](const data::Images& images) { return Tensors{images.pixels, images.labels}; };
  module.def("read_idx", [=](Path images, Path labels) { return both(data::read_idx(images, labels)); }, WithoutGil());
  module.def(
      "read_csv", [=](Path path, std::optional<bool> has_header) { return both(data::read_csv(path, has_header)); },
      nb::arg(), nb::arg().none(), WithoutGil());
  nb::class_<DataLoader::Iterator>(module, "Epoch")
      .def_prop_ro("batch", [](const DataLoader::Iterator& self) { return *self; })
      .def("advance", [](DataLoader::Iterator& self) { ++self; });
  nb::class_<DataLoader>(module, "DataLoader")
      .def("__init__",
           [](DataLoader* self, Tensors tensors, int64_t batch_size, bool shuffle, bool drop_last) {
             new (self) DataLoader(std::move(tensors), {batch_size, shuffle, drop_last});
           })
      .def("size", &DataLoader::size)
      .def("begin", &DataLoader::begin, nb::keep_alive<0, 1>())
      .def("state_dict", &DataLoader::state_dict);
}

void define_files(nb::module_& module) {
  module.def("save_json", save_json);
  define(
      module, "load_json", +[](Path path, std::optional<std::string> device) {
        return load_json(path, device ? std::optional(Device(*device)) : std::nullopt);
      });
  module.def("save_safetensors", save_safetensors);
  module.def("load_safetensors", load_safetensors);
  module.def("load_state_dict", load_state_dict);
  module.def("checkpoint", [](bool saves, Path path, NamedTensors model, NamedTensors optimizer, NamedTensors loader) {
    (saves ? save_checkpoint : load_checkpoint)(path, {std::move(model), std::move(optimizer), std::move(loader)});
  });
  define(
      module, "export",
      +[](nb::handle function, const Tensors& examples, const NamedTensors& weights, Path path,
          std::vector<std::string> input_names, std::vector<std::string> output_names,
          std::optional<int64_t> batch_axis, std::optional<int64_t> opset, std::string description,
          std::map<std::string, std::string> custom) {
        ExportOptions options{std::move(input_names), std::move(output_names), batch_axis, opset};
        options.metadata.description = std::move(description);
        options.metadata.custom = std::move(custom);
        export_onnx(function_from(function), examples, weights, path, options);
      });
}

void define_imported_module(nb::module_& module) {
  using nn::ImportedModule;
  const auto names_in = [](const std::vector<ValueSpec>& specs) {
    nb::list names;
    for (const ValueSpec& spec : specs) names.append(to_str(spec.name));
    return names;
  };
  nb::class_<ImportedModule>(module, "ImportedModule")
      .def_prop_ro("input_names", [=](const ImportedModule& self) { return names_in(self.inputs()); })
      .def_prop_ro("output_names", [=](const ImportedModule& self) { return names_in(self.outputs()); })
      .def("named_parameters", [](const ImportedModule& self) { return self.named_parameters(); })
      .def("set_parameters", &nn::ImportedModuleInternals::set_parameters)
      .def("run", &ImportedModule::run)
      .def("add_lora", &ImportedModule::add_lora, nb::arg(), nb::arg(), nb::arg().none())
      .def("save", &ImportedModule::save, nb::arg(), nb::arg().none());
  module.def("from_onnx", [](Path path, nb::handle frozen) {
    return load_interruptibly([&, names = names_from(frozen, "frozen")] { return nn::Module::from_onnx(path, names); });
  });
  module.def("matching", [](const NamedTensors& tensors, nb::handle pattern) {
    return train::matching(tensors, from_str(pattern));
  });
}

void define_compiling(nb::module_& module) {
  using train::CompiledStep;
  nb::class_<CompiledStep>(module, "CompiledStep")
      .def(nb::init<>())
      .def("run", [](CompiledStep& self, nb::handle function, const Tensors& arguments) {
        return self.run(function_from(function), arguments);
      });
  module.def("is_compiling", [] { return train::StepTrace::active() != nullptr; });
  module.def("set_matmul_precision", [](std::string_view name) {
    set_float32_matmul_precision(matmul_precision_named(name, "the precision"));
  });
  module.def("get_matmul_precision", [] { return static_cast<int>(get_float32_matmul_precision()); });
  set_long_work_runner([](FunctionRef<void()> work) {
    std::optional<GilReleased> released;
    if (holds_gil()) released.emplace();
    work();
  });
}

}  // namespace

void define_training(nb::module_& eager) {
  define_compiling(eager);
  define_optimizers(eager);
  define_data(eager);
  define_files(eager);
  define_imported_module(eager);
}

}  // namespace ferrule::python
