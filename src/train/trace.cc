#include "train/trace.h"

#include <atomic>
#include <utility>

#include "core/check.h"
#include "graph/builder.h"

namespace ferrule::train {
namespace {

thread_local Trace* active_trace = nullptr;
std::atomic<uint64_t> trace_ids{0};

}  // namespace

Trace::Trace(Purpose purpose) : purpose_(purpose), id_(++trace_ids), outer_(std::exchange(active_trace, this)) {}

Trace::~Trace() { active_trace = outer_; }

Trace* Trace::active() { return active_trace; }

void Trace::mark(Tensor& tensor, Edge* edge) const {
  AutogradSlot& slot = ensure_slot(tensor);
  slot.trace = id_;
  slot.edge = edge;
  slot.is_stand_in = purpose_ == Purpose::kStep;
}

Tensor Trace::add_input(const Tensor& tensor) {
  Tensor input = bare(tensor);
  mark(input, graph_.add_input({}, ValueInfo::of(tensor.type(), tensor.shape())));
  return input;
}

Trace::Outsider& Trace::outsider_for(const Tensor& tensor) {
  for (auto [entry, end] = outsiders_.equal_range(tensor.data()); entry != end; ++entry) {
    const Tensor& known = entry->second.tensor;
    if (known.type() == tensor.type() && known.shape() == tensor.shape() && known.strides() == tensor.strides())
      return entry->second;
  }
  return outsiders_.emplace(tensor.data(), Outsider{bare(tensor)})->second;
}

void Trace::name_constant(const Tensor& tensor, std::string name) { outsider_for(tensor).name = std::move(name); }

Edge* Trace::edge_of(const Tensor& tensor) {
  if (!is_defined(tensor)) return nullptr;
  if (has(tensor)) return slot_of(tensor)->edge;
  Outsider& outsider = outsider_for(tensor);
  if (!outsider.edge)
    outsider.edge = graph_.add_constant(Constant::of(outsider.tensor.to(Device()).contiguous()), outsider.name);
  return outsider.edge;
}

void Trace::add_node(const Operation& operation, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  std::vector<Edge*> operands;
  for (const Tensor& input : inputs) operands.push_back(edge_of(input));
  const std::vector<Edge*> results = GraphBuilder(graph_).node(
      {.op_type = operation.op_type, .attributes = operation.attributes, .domain = operation.domain}, operands,
      outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) mark(outputs[i], results[i]);
}

void Trace::add_copy(const Tensor& source, Tensor& copy) {
  // A step knows the tensors from outside by their memory, and so this one as the same.
  if (purpose_ == Purpose::kStep && !has(source) && source.data() == copy.data() && source.shape() == copy.shape())
    return;
  if (source.shape() == copy.shape()) return mark(copy, edge_of(source));
  const GraphBuilder build(graph_);
  mark(copy, build.op("Reshape", {edge_of(source), build.ints(copy.shape())}, {{"allowzero", copy.size() == 0}}));
}

Graph Trace::finish(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) graph_.add_output(edge_of(output));
  graph_.remove_unused();
  return std::move(graph_);
}

void refuse_to_read_if_traced(const Tensor& tensor) {
  if (slot_of(tensor) && slot_of(tensor)->is_stand_in) {
    fail(ErrorCode::kUnsupported,
         "a tensor of a compiled step has no elements to read; return it from the step, and read that");
  }
  if (active_trace && active_trace->has(tensor)) {
    fail(ErrorCode::kUnsupported,
         "a tensor's elements are read during an export, and the file could not follow what "
         "depends on them; compute with tensors instead, as where() does");
  }
}

}  // namespace ferrule::train
