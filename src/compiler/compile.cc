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
#include "passes/optimize.h"

namespace ferrule {
namespace {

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
