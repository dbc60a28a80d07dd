#include "core/buffer.h"
#include "core/os/cpu_info.h"
#include "core/os/memory.h"
#include "ferrule/version.h"
#include "ops/fused/fused.h"
#include "plan/compiled_model.h"

namespace ferrule {
namespace {

void list_nodes(const Graph& graph, std::vector<NodePlacement>& nodes) {
  for (const Node& node : graph.nodes()) {
    if (!fused_body(node)) nodes.push_back({node.name, node.op_type, node.device});
    for (const Graph* subgraph : node.subgraphs()) list_nodes(*subgraph, nodes);
  }
}

}  // namespace

std::string_view cpu_instruction_set() { return to_string(selected_isa()); }

const std::vector<ValueSpec>& Engine::inputs() const { return model_->inputs; }
const std::vector<ValueSpec>& Engine::overridable_initializers() const { return model_->overridable_initializers; }
const std::vector<ValueSpec>& Engine::outputs() const { return model_->outputs; }
const std::vector<IoTensor>& Engine::io_tensors() const { return model_->io_tensors; }
const ModelMetadata& Engine::metadata() const { return model_->metadata; }

std::vector<Device> Engine::devices() const {
  std::vector<Device> devices;
  for (const auto& backend : model_->graph->backends()) devices.push_back(backend->device());
  return devices;
}

std::vector<NodePlacement> Engine::placement() const {
  std::vector<NodePlacement> nodes;
  list_nodes(model_->graph->graph(), nodes);
  return nodes;
}

ExecutionContext Engine::create_context() const { return ExecutionContext(*this); }

MemoryUsage Engine::memory_usage() const {
  MemoryUsage usage = model_->pool->usage();
  usage.plans = model_->plans->bytes();
  return usage;
}

size_t Engine::trim() const {
  model_->plans->trim();
  const size_t freed = model_->pool->trim();
  os::trim_heap();
  return freed;
}

Profile Engine::take_profile() const {
  check(model_->profiler != nullptr, "there is no profile, because profiling was not turned on in the options");
  return model_->profiler->take();
}

}  // namespace ferrule
