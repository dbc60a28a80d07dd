#include "eager/eager_plan.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "core/os/cpu_info.h"
#include "core/tensor_internals.h"
#include "cpu/cpu_backend.h"
#include "eager/recycled_memory.h"
#include "ops/fused/fused.h"
#include "ops/inference.h"
#include "ops/interpreter.h"
#include "ops/op_def.h"
#include "passes/rewrites.h"
#include "plan/execute.h"

namespace ferrule {
namespace {

// The heap recycles smaller blocks itself.
constexpr int64_t kLeastRecycledBytes = 16 << 10;
// Some tens of microseconds. Shorter work would be over before another thread had woken.
constexpr double kLongWorkBytes = 512 << 10;

std::atomic<void (*)(FunctionRef<void()>)> long_work_runner{nullptr};

Composites composites_on(Device device) { return device.is_cpu() ? Composites::kKeep : Composites::kKeepAttention; }

Interpreter& environment_with(const Threads& threads) {
  thread_local Interpreter environment;
  environment.threads = threads;
  return environment;
}

Tensor without_history(Tensor tensor) {
  TensorInternals::gradient_slot(tensor).reset();
  return tensor;
}

// The whole of an output's buffer.
Tensor allocate(const Plan::Port& port) {
  if (!port.device.is_cpu()) return Tensor::empty(port.type, port.shape, port.device);
  Shape flat{port.buffer_bytes / static_cast<int64_t>(element_size(port.type))};
  if (port.buffer_bytes < kLeastRecycledBytes) return Tensor::empty(port.type, std::move(flat));
  std::shared_ptr<std::byte> memory = recycled_memory(port.buffer_bytes);
  std::byte* const data = memory.get();
  return Tensor::borrow(port.type, std::move(flat), data, {}, std::move(memory));
}

std::byte* address_of(const Tensor& tensor) { return static_cast<std::byte*>(const_cast<void*>(tensor.data())); }

// Once for each operator. A session has a report of where its nodes run, and an eager operation has none.
void warn_of_steps_on_cpu(const Plan& plan, Device device) {
  thread_local std::set<std::string> warned_of;
  for (const Step& step : plan.steps) {
    if (step.device.is_cpu() && step.kernel != "copy" && warned_of.insert(operator_names(*step.origin)).second)
      Logger().log(Severity::kWarning, format_text("{} runs on the CPU, since '{}' has no kernel for it in this form",
                                                   operator_names(*step.origin), device.name()));
  }
}

// Whether all shapes follow from those of the inputs, and the constants.
bool can_be_planned(const Graph& graph) {
  const auto has_fixed_shape = [](const Edge* edge) { return edge == nullptr || edge->info.static_shape(); };
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Edge* const input = node.input(i);
      if (input && node.def->shape_inputs.contains(i) && !input->constant() && !input->info.elements) return false;
    }
    return !is_dynamic(node) && std::ranges::all_of(node.outputs(), has_fixed_shape);
  });
}

}  // namespace

void run_long_work(FunctionRef<void()> work) {
  const auto runner = long_work_runner.load(std::memory_order_relaxed);
  runner ? runner(work) : work();
}

void set_long_work_runner(void (*runner)(FunctionRef<void()>)) { long_work_runner = runner; }

EagerPlan::EagerPlan(Graph graph, Inputs inputs, const Settings& settings) : threads_(settings.threads) {
  for (const Tensor* input : inputs) {
    if (device_.is_cpu()) device_ = input->device();
  }
  infer_shapes(graph, nullptr, composites_on(device_));
  graph.remove_unused();
  if (can_be_planned(graph)) compile(graph.clone(), inputs, settings);
  if (!compiled_) interpreted_ = std::move(graph);
}

void EagerPlan::compile(Graph graph, Inputs inputs, const Settings& settings) {
  infer_shapes(graph, nullptr, composites_on(device_));
  if (!settings.is_optimized) fuse_pointwise(graph);
  weights_.emplace(constants_of(graph), cpu::PackedTable());
  Backends backends;
  if (!device_.is_cpu()) {
    backends.push_back(dynamic_cast<Accelerator&>(DeviceDriver::of(device_)).make_backend({{settings.precision}}));
    for_each_graph(graph, [&](Graph& each) {
      for (Node& node : each.nodes()) node.device = backends[0]->supports(node) ? device_ : Device();
    });
  }
  backends.push_back(make_cpu_backend(
      {.simd = cpu::simd_kernels(selected_isa()), .threads = threads_.width(), .precisions = {settings.precision}},
      *weights_));
  const Program& program =
      compiled_.emplace(std::move(graph), std::move(backends), *weights_, Threads(), nullptr).main();

  const std::vector<Stage> stages = make_schedule(program, program.outputs);
  if (stages.size() > 1 ||
      (stages.size() == 1 && std::ranges::count(stages[0].inputs, true, &Stage::Input::is_shape_tensor) > 0))
    return compiled_.reset();
  // Inputs and constants that are only passed on belong to no stage.
  Stage stage = stages.empty() ? Stage() : stages[0];
  std::vector<Value> values(program.slots.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const SlotId slot = program.inputs[i];
    values[slot] = without_history(*inputs[i]);
    if (std::ranges::count(stage.inputs, slot, &Stage::Input::slot) == 0) stage.inputs.push_back({slot});
  }
  stage.outputs = program.outputs;
  plan_ =
      bind_segment(*compiled_, program, stage, values, environment_with(threads_), /*in_waves=*/false, Layouts::kKept);
  buffers_ = plan_.buffers;
  double bytes = 0;
  for (const Step& step : plan_.steps) bytes += step.bytes + step.flops / 8;
  is_long_ = plan_.is_on_cpu && bytes >= kLongWorkBytes;
  if (!device_.is_cpu()) warn_of_steps_on_cpu(plan_, device_);
  for (const SlotId slot : program.inputs)
    input_buffers_.push_back(std::ranges::find(plan_.inputs, slot, &Plan::Port::slot)->buffer);
}

std::vector<Tensor> EagerPlan::interpret(Inputs inputs) const {
  std::vector<Value> values;
  for (const Tensor* input : inputs) values.emplace_back(without_history(*input).to(Device()));
  std::vector<Tensor> outputs;
  for (const Value& value : environment_with(threads_).run(*interpreted_, std::move(values)))
    outputs.push_back(value.tensor().clone().to(device_));
  return outputs;
}

std::vector<Tensor> EagerPlan::make_outputs(Inputs inputs) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.outputs.size());
  for (const Plan::Port& port : plan_.outputs) {
    const auto view_in = [&](const Tensor& owner) {
      return TensorInternals::view(owner, port.shape, port.strides,
                                   buffers_[port.buffer] + port.offset - address_of(owner));
    };
    const auto* const input = std::ranges::find(input_buffers_, port.buffer);
    const size_t first = std::ranges::find(plan_.outputs, port.buffer, &Plan::Port::buffer) - plan_.outputs.begin();
    if (input != input_buffers_.end()) {
      outputs.push_back(view_in(*inputs[input - input_buffers_.begin()]));
    } else if (first < outputs.size()) {
      outputs.push_back(view_in(outputs[first]));
    } else {
      const Tensor whole = allocate(port);
      buffers_[port.buffer] = address_of(whole);
      outputs.push_back(view_in(whole));
    }
  }
  return outputs;
}

std::vector<Tensor> EagerPlan::run(Inputs inputs) {
  if (interpreted_) return interpret(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) buffers_[input_buffers_[i]] = address_of(*inputs[i]);
  std::vector<Tensor> outputs = make_outputs(inputs);

  std::array<std::shared_ptr<std::byte>, 2> arenas;  // The CPU's, and the device's.
  const auto arena_of = [&](Device device, size_t bytes) {
    std::shared_ptr<std::byte>& arena = arenas.at(device.is_cpu() ? 0 : 1);
    if (bytes > 0) arena = device.is_cpu() ? recycled_memory(bytes) : DeviceDriver::of(device).allocate(bytes);
    return arena.get();
  };
  Environment& environment = environment_with(threads_);
  const auto work = [&] {
    execute(plan_, buffers_,
            {.environment_of = [&](int) -> Environment& { return environment; },
             .arena_of = arena_of,
             .queue_of = [](Device device) -> Queue& { return *DeviceDriver::of(device).default_queue(); }});
  };
  std::vector<Tensor> kept;  // Another thread may drop its handles meanwhile.
  for (const Tensor* input : is_long_ ? inputs : Inputs()) kept.push_back(*input);
  is_long_ ? run_long_work(work) : work();
  for (Tensor& output : outputs) {
    if (output.device() != device_) output = output.to(device_);
  }
  return outputs;
}

}  // namespace ferrule
