// Settings, and the Python functions among them, in the engine's form.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/matmul_precision.h"
#include "core/limits.h"
#include "onnxruntime/operator_library.h"
#include "ops/kernel_tools.h"
#include "session/config_entries.h"

namespace ferrule::python {
namespace {

struct PythonRunOptions {
  void set_terminate(bool stops) {
    if (stops) {
      stop.request_stop();
    } else if (stop.stop_requested()) {
      stop = {};
    }
  }

  std::stop_source stop;
  std::optional<double> timeout;
};

/// Calls into Python from any thread. An exception becomes one of C++, with the traceback from there on as its text.
template <class Call>
auto with_gil(const Call& call) {
  const GilHeld locked;
  try {
    return call();
  } catch (const nb::python_error& error) {
    const nb::object lines =
        call_python(nb::module_::import_("traceback").attr("format_exception"), nb::make_tuple(error.value()));
    // Ctrl-C must not end as an error that a program may well catch.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    throw std::runtime_error(from_str(nb::str("").attr("join")(lines).attr("strip")()));
  }
}

nb::dict attributes_to_python(const AttributeMap& attributes) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, Tensor>) {
      return python::to_python(value.clone());
    } else if constexpr (std::is_same_v<T, std::string>) {
      return to_str(value);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      nb::list strings;
      for (const std::string& text : value) strings.append(to_str(text));
      return strings;
    } else {
      return nb::cast(value);
    }
  };
  nb::dict result;
  for (const auto& [name, value] : attributes) result[to_str(name)] = std::visit(convert, value);
  return result;
}

std::vector<TensorType> call_shape_rule(nb::handle rule, std::span<const TensorType> inputs,
                                        const AttributeMap& attributes) {
  const nb::object make_type = nb::module_::import_("ferrule._operators").attr("TensorType");
  nb::list types;
  for (const auto& [type, shape] : inputs)
    types.append(type == DataType::kUndefined
                     ? nb::none()
                     : call_python(make_type, nb::make_tuple(to_dtype(type), to_tuple(shape))));
  std::vector<TensorType> outputs;
  for (const nb::handle output : call_python(rule, nb::make_tuple(types, attributes_to_python(attributes)))) {
    check(nb::isinstance<nb::tuple>(output) && nb::len(output) == 2,
          "its shape rule must return a list with a TensorType for each output");
    outputs.push_back({from_dtype(output[0]), from_sizes(output[1])});
  }
  return outputs;
}

// The function is given copies, since it may keep them.
void call_kernel(nb::handle kernel, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                 const AttributeMap& attributes) {
  nb::list arrays;
  for (const Tensor& input : inputs)
    arrays.append(input.type() == DataType::kUndefined ? nb::none() : python::to_python(input.clone()));
  const nb::object results = call_python(kernel, nb::make_tuple(arrays, attributes_to_python(attributes)));
  check((nb::isinstance<nb::list>(results) || nb::isinstance<nb::tuple>(results)) && nb::len(results) == outputs.size(),
        "its kernel must return a list of {} arrays", outputs.size());
  InputReader reader;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& output = outputs[i];
    if (output.type() == DataType::kUndefined) continue;
    const Tensor result = reader.read_tensor(nb::object(results[i]), output.type());
    check(result.type() == output.type() && result.shape() == output.shape(),
          "its kernel returned {}{} for output {}, but its shape rule said {}{}", result.type(), result.shape(), i,
          output.type(), output.shape());
    if (output.type() != DataType::kString) {
      store(result, output);
      continue;
    }
    for (int64_t k = 0; k < output.size(); ++k) output.set_string(k, result.values<std::string_view>()[k]);
  }
}

decltype(Options::initializers) tensors_from(nb::handle arrays) {
  decltype(Options::initializers) tensors;
  for (const auto [name, array] : nb::cast<nb::dict>(arrays))
    tensors[from_str(name)] = InputReader(/*lasting=*/true).read_tensor(array, DataType::kUndefined);
  return tensors;
}

}  // namespace

Logger logger_from(nb::handle logger) {
  if (logger.is_none()) return {};
  Logger result{.threshold = static_cast<Severity>(nb::cast<int>(nb::int_(logger.attr("threshold"))))};
  if (logger.attr("sink").is_none()) return result;
  result.sink = [held = share(logger)](Severity severity, std::string_view message) {
    const GilHeld locked;
    call_python(held->attr("log"), nb::make_tuple(static_cast<int>(severity), to_str(message)));
  };
  return result;
}

std::vector<CustomOperator> operators_from(nb::handle operators, const Logger& logger) {
  std::vector<CustomOperator> result;
  for (const nb::handle custom : operators) {
    if (nb::isinstance<nb::str>(custom)) {
      std::ranges::move(ort::load_operator_library(nb::cast<std::filesystem::path>(custom), logger),
                        std::back_inserter(result));
      continue;
    }
    const auto shape_rule = [rule = share(custom.attr("shape_rule"))](std::span<const TensorType> inputs,
                                                                      const AttributeMap& attributes) {
      return with_gil([&] { return call_shape_rule(*rule, inputs, attributes); });
    };
    const auto kernel = [function = share(custom.attr("kernel"))](
                            std::span<const Tensor> inputs, std::span<Tensor> outputs, const AttributeMap& attributes) {
      return with_gil([&] { return call_kernel(*function, inputs, outputs, attributes); });
    };
    result.push_back({from_str(custom.attr("domain")), from_str(custom.attr("name")), shape_rule, kernel});
  }
  return result;
}

AttributeMap attributes_from(nb::handle attributes) {
  const nb::module_ numbers = nb::module_::import_("numbers");  // NumPy's scalars count as these too.
  AttributeMap result;
  for (const auto [key, object] : nb::cast<nb::dict>(attributes)) {
    AttributeValue& value = result[from_str(key)];
    const auto holds = [&, given = object]<class T>(T candidate) {
      return nb::try_cast(given, candidate) && (value = std::move(candidate), true);
    };
    const bool is_list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
    if (is_list) {
      check(holds(std::vector<int64_t>()) || holds(std::vector<double>()) || holds(std::vector<std::string>()),
            "attribute '{}' must be a list of integers, of floats or of strings", from_str(key));
    } else if (nb::isinstance<nb::str>(object)) {
      value = from_str(object);
    } else if (nb::isinstance(object, numbers.attr("Integral"))) {
      value = nb::cast<int64_t>(nb::int_(object));
    } else if (nb::isinstance(object, numbers.attr("Real"))) {
      value = nb::cast<double>(nb::float_(object));
    } else {
      value = InputReader(/*lasting=*/true).read_tensor(object, DataType::kUndefined);
    }
  }
  return result;
}

Options options_from(nb::handle options, nb::handle providers) {
  const auto read = []<class T>(nb::handle settings, const char* name, T& target) {
    check(nb::try_cast(settings.attr(name), target), "{} cannot be {}", name, from_str(nb::repr(settings.attr(name))));
  };
  // The keys are a model's names, which need not be UTF-8.
  const auto read_by_name = [&]<class T>(nb::handle settings, const char* name, std::map<std::string, T>& target) {
    nb::dict given;
    read(settings, name, given);
    for (const auto [key, value] : given)
      check(nb::try_cast(value, target[from_str(key)]), "{} cannot be {}", name, from_str(nb::repr(given)));
  };
  Options result{.optimization = static_cast<Optimization>(nb::cast<int>(options.attr("_optimization")())),
                 .logger = logger_from(options.attr("_logger")()),
                 .parallel = is_true(options.attr("execution_mode")),
                 .precision = is_true(options.attr("mixed_precision")) ? Precision::kMixed : Precision::kFull,
                 .providers = nb::cast<std::vector<std::string>>(providers)};
  read(options, "intra_op_num_threads", result.threads);
  read(options, "inter_op_num_threads", result.inter_threads);
  // Programs that were written for ONNX Runtime pass this for all CPUs.
  for (int* count : {&result.threads, &result.inter_threads}) *count = *count == -1 ? 0 : *count;
  read(options, "allow_tf32", result.allow_tf32);
  if (const nb::object name = options.attr("matmul_precision"); !name.is_none())
    result.matmul_precision = matmul_precision_named(from_str(nb::str(name)));
  read(options, "workspace_limit", result.workspace_limit);
  read(options, "enable_cpu_mem_arena", result.memory_pool);
  read(options, "memory_limit", result.memory_limit);
  read(options, "enable_profiling", result.profiling);
  result.extra_outputs = names_from(options.attr("extra_outputs"), "extra_outputs");
  read_by_name(options, "_fixed_sizes", result.fixed_sizes);
  result.optimized_model_path =
      from_str(nb::module_::import_("os").attr("fsencode")(options.attr("optimized_model_filepath")));
  read(options, "map_engine_files", result.map_engine_files);
  read(options, "check_weights", result.check_weights);
  const nb::object limits = options.attr("limits");
  for (const nb::handle name : limits.attr("__slots__"))
    read(limits, from_str(name).c_str(), limit_named(result.limits, from_str(name)));
  const nb::object placement = options.attr("placement");
  if (is_true(placement.attr("cpu_only"))) result.placement.mode = Placement::Mode::kCpuOnly;
  read(placement, "least_bytes", result.placement.least_bytes);
  read_by_name(placement, "by_operator", result.placement.by_operator);
  read_by_name(placement, "by_node", result.placement.by_node);
  read(options, "denormal_as_zero", result.denormal_as_zero);
  read(options, "skip_padding", result.skip_padding);
  result.operators = operators_from(options.attr("_operators")(), result.logger);
  result.initializers = tensors_from(options.attr("_initializers"));
  result.external_files = tensors_from(options.attr("_external_files"));
  const auto entries = nb::cast<nb::dict>(options.attr("_entries"));
  for (const auto [key, value] : entries) apply_config_entry(result, from_str(nb::str(key)), from_str(nb::str(value)));
  return result;
}

RunOptions run_options_from(nb::handle options) {
  if (options.is_none()) return {};
  check(nb::isinstance<PythonRunOptions>(options), "run_options must be a ferrule.RunOptions");
  const auto& given = nb::cast<const PythonRunOptions&>(options);
  RunOptions result = given.timeout ? RunOptions::within(*given.timeout) : RunOptions();
  result.stop_token = given.stop.get_token();
  return result;
}

void define_options(nb::module_& module) {
  module.def("check_operator_library", [](const std::filesystem::path& path) { ort::load_operator_library(path, {}); });
  nb::class_<PythonRunOptions>(module, "RunOptions")
      .def(
          "__init__",
          [](PythonRunOptions* self, std::optional<double> timeout) { new (self) PythonRunOptions{{}, timeout}; },
          nb::kw_only(), "timeout"_a = nb::none())
      .def_rw("timeout", &PythonRunOptions::timeout, nb::arg().none(), "The seconds that each run may take, or None.")
      .def_prop_rw(
          "terminate", [](const PythonRunOptions& self) { return self.stop.stop_requested(); },
          &PythonRunOptions::set_terminate, "Set it, from any thread, to stop the runs that use these options.");
}

}  // namespace ferrule::python
