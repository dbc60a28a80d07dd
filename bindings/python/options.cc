// The options of sessions and of runs, in the engine's form.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/matmul_precision.h"
#include "core/limits.h"
#include "onnxruntime/operator_library.h"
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
