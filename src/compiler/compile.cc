// A Model to an Engine.
#include <algorithm>

#include "compiler/engine_internals.h"
#include "compiler/matmul_precision.h"
#include "compiler/placement.h"
#include "core/hash.h"
#include "core/os/paths.h"
#include "core/source_digest.h"
#include "cpu/cpu_backend.h"
#include "onnx/writer.h"
#include "ops/custom.h"
#include "ops/registry.h"
#include "passes/optimize.h"

namespace ferrule {
namespace {

void add_extra_outputs(Model& model, std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::ranges::count(model.outputs, name, &ValueSpec::name) > 0) continue;
    Edge* const edge = name.empty() ? nullptr : find_edge(model.graph, name);
    check(edge != nullptr, "'{}' cannot be an extra output: the model's main graph has no such tensor", name);
    model.graph.add_output(edge);
    model.outputs.push_back({.name = name});
  }
}

void fix_sizes(Model& model, const std::map<std::string, int64_t>& sizes) {
  for (const auto& [name, size] : sizes) check(size >= 0, "the size of '{}' cannot be fixed at {}", name, size);
  const auto fix = [&](ValueSpec& spec) {
    bool has_changed = false;
    for (Dimension& axis : spec.shape ? std::span(*spec.shape) : std::span<Dimension>()) {
      const auto found = sizes.find(sizes.contains(axis.name) ? axis.name : axis.denotation);
      if (found == sizes.end() || found->first.empty() || axis.size != Dimension::kDynamic) continue;
      axis = {.size = found->second, .denotation = axis.denotation};
      has_changed = true;
    }
    return has_changed;
  };
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (fix(model.inputs[i])) model.graph.inputs()[i]->info = ValueInfo::of(model.inputs[i]);
  }
  std::ranges::for_each(model.outputs, fix);
}

std::optional<PaddedInputs> padded_inputs_of(const Model& model, const Options& options) {
  std::optional<PaddedInputs> padded = PaddedInputs::among(model.inputs);
  check(padded || !options.skip_padding,
        "skip_padding needs exactly one input of [batch, tokens] with 'mask' in its name, but the inputs are {}",
        join(model.inputs, ", ", [](const ValueSpec& input) { return format_text("'{}'", input.name); }));
  if (padded) padded->zeroes_outputs = options.skip_padding;
  return padded;
}

void write_optimized(const Model& model, Options options) {
  Model copy = model.clone();
  options.optimization = std::min(options.optimization, Optimization::kBasic);
  options.precision = Precision::kFull;
  options.skip_padding = false;
  prepare_model(copy, options);
  onnx::write_model(copy, path_named(options.optimized_model_path));
}

void add_io_tensors(CompiledModel& model, const std::vector<ValueSpec>& specs, IoTensor::Direction direction) {
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].kind != ValueKind::kTensor || specs[i].is_optional) continue;
    // The shapes that models declare for their outputs are often wrong.
    const ValueInfo& inferred =
        direction == IoTensor::Direction::kOutput ? model.graph->graph().outputs()[i]->info : ValueInfo();
    const ValueInfo info = inferred.shape ? inferred : ValueInfo::of(specs[i]);
    model.io_tensors.push_back(
        {specs[i].name, direction, info.type, info.shape ? std::optional(info.sizes(specs[i].name)) : std::nullopt});
  }
}

void add_interface(CompiledModel& compiled, Model& model) {
  compiled.defaults.resize(model.inputs.size());
  for (const ConstantPtr& constant : model.defaults) compiled.defaults.emplace_back(constant->load(compiled.threads));
  compiled.inputs = std::move(model.inputs);
  compiled.overridable_initializers = std::move(model.overridable_initializers);
  compiled.outputs = std::move(model.outputs);
  compiled.metadata = std::move(model.metadata);
  for (size_t i = 0; i < compiled.defaults.size(); ++i)
    compiled.input_positions.emplace(compiled.input_spec(i).name, i);
  for (size_t i = 0; i < compiled.outputs.size(); ++i) compiled.output_positions.emplace(compiled.outputs[i].name, i);
  add_io_tensors(compiled, compiled.inputs, IoTensor::Direction::kInput);
  add_io_tensors(compiled, compiled.outputs, IoTensor::Direction::kOutput);
}

// Weights are numbered by their places in the optimized graph, so that is part of the tag.
std::string cache_tag(const Graph& graph, Isa isa) {
  return format_text("{} {} {:x}", source_digest(), isa, hash_of(to_string(graph)));
}

Backends accelerator_backends(std::span<const Device> devices, MatmulPrecisions precisions, const Options& options,
                              const CompileOptions& how, const cpu::PackedTable& saved) {
  if (options.allow_tf32) precisions.usual = std::max(precisions.usual, MatmulPrecision::kHigh);
  const auto choices = saved.entries.find(tuned_choices_key());
  const AcceleratorOptions settings{.precisions = std::move(precisions),
                                    .mixed_precision = options.precision == Precision::kMixed,
                                    .logger = options.logger,
                                    .tuned_choices = choices == saved.entries.end() ? "" : choices->second,
                                    .tunes = how.tunes,
                                    .uses_libraries = how.uses_libraries};
  Backends backends;
  for (const Device device : devices.first(devices.size() - 1))
    backends.push_back(dynamic_cast<Accelerator&>(DeviceDriver::of(device)).make_backend(settings));
  return backends;
}

}  // namespace

void adapt_model(Model& model, const Options& options) {
  for_each_graph(model.graph, [&](Graph& graph) { graph.limits = options.limits; });
  add_extra_outputs(model, options.extra_outputs);
  fix_sizes(model, options.fixed_sizes);
  resolve_custom_operators(model.graph, options.operators, &model);
  require_supported_operators(model.graph);
}

void prepare_model(Model& model, const Options& options, Target target) {
  adapt_model(model, options);
  const std::optional<PaddedInputs> padded = padded_inputs_of(model, options);
  try {
    optimize(model.graph, options.optimization, options.precision, target, options.logger, padded);
  } catch (const Error& error) {
    // No caller has given any data yet, so an operand that does not fit is the model's fault.
    throw error.code() == ErrorCode::kInvalidArgument ? Error(ErrorCode::kInvalidModel, error.what()) : error;
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    ValueSpec& spec = model.outputs[i];
    if (spec.type == DataType::kUndefined) spec = spec_of(model.graph.outputs()[i]->info, spec.name);
  }
}

Engine EngineInternals::compile(Model model, const Options& options, const CompileOptions& how) {
  if (const auto chosen = how.keeps_precisions ? std::nullopt : chosen_matmul_precision(options))
    model.precisions = {*chosen};
  auto compiled = std::make_shared<CompiledModel>();
  compiled->threads = Threads(options.threads);
  compiled->inter_threads = Threads(options.inter_threads);
  compiled->denormal_as_zero = options.denormal_as_zero;
  if (!options.parallel) compiled->inter_threads = Threads();
  if (!options.parallel && options.inter_threads > 1) {
    options.logger.log(Severity::kWarning, "the inter-op threads have no work, because parallel execution is off");
  }
  const std::vector<Device> devices = choose_devices(options);
  if (const std::optional<Stream>& stream = compiled->compute_stream = options.compute_stream) {
    check(!stream->device().is_cpu() && std::ranges::count(devices, stream->device()) > 0,
          "the compute stream is on '{}', but must be on a GPU that is among the providers", stream->device().name());
  }
  const Pins pins(model.graph, options.placement, devices);
  if (!options.optimized_model_path.empty()) write_optimized(model, options);
  const bool is_cpu_only = devices.size() == 1 || options.placement.mode == Placement::Mode::kCpuOnly;
  prepare_model(model, options, is_cpu_only ? Target::kCpu : Target::kAccelerator);

  cpu::PackedTable saved;
  if (how.cache) compiled->cache_tag = cache_tag(model.graph, how.isa);
  if (how.cache && how.cache->tag == compiled->cache_tag) saved = how.cache->open();
  Backends backends = accelerator_backends(devices, model.precisions, options, how, saved);
  if (!backends.empty()) compiled->logger = options.logger;
  compiled->runs_call_back = static_cast<bool>(compiled->logger.sink);
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes()) compiled->runs_call_back |= is_custom(node);
  });
  compiled->weights = std::make_unique<cpu::WeightStore>(constants_of(model.graph), std::move(saved));
  backends.push_back(make_cpu_backend({.simd = how.kernels ? *how.kernels : cpu::simd_kernels(how.isa),
                                       .threads = compiled->threads.width(),
                                       .allow_winograd = options.optimization == Optimization::kAll,
                                       .mixed_precision = options.precision == Precision::kMixed,
                                       .workspace_limit = options.workspace_limit.value_or(SIZE_MAX),
                                       .precisions = model.precisions},
                                      *compiled->weights));
  place_nodes(model.graph, options.placement, pins, backends);
  if (options.logger.threshold == Severity::kVerbose) {
    options.logger.log(Severity::kVerbose, format_text("the graph to run on {}: {}", how.isa, model.graph));
  }
  compiled->graph = std::make_unique<CompiledGraph>(std::move(model.graph), std::move(backends), *compiled->weights,
                                                    compiled->threads, how.progress);
  add_interface(*compiled, model);
  compiled->plans = std::make_unique<PlanCache>(how.plan_cache_bytes);
  compiled->pool = std::make_unique<MemoryPool>(options);
  if (options.profiling) compiled->profiler = std::make_unique<Profiler>();
  return Engine(std::move(compiled));
}

}  // namespace ferrule
