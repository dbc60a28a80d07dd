#include "runtime/program.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/fused/fused.h"

namespace ferrule {
namespace {

bool can_be_planned(const Edge* edge) {
  return edge == nullptr || (edge->info.is_plain_tensor() && edge->info.type != DataType::kString &&
                             edge->info.type != DataType::kUndefined);
}

class ProgramWriter {
 public:
  explicit ProgramWriter(Program& program) : program_(program) {}

  void write(const Graph& graph) {
    for (const Edge* edge : graph.inputs()) program_.inputs.push_back(slot_of(edge));
    for (const Node& node : graph.nodes()) program_.instructions.push_back(instruction_for(node));
    for (const Edge* edge : graph.outputs()) program_.outputs.push_back(slot_of(edge));
  }

 private:
  SlotId slot_of(const Edge* edge) {
    if (edge == nullptr) return kNoSlot;
    const auto [entry, is_new] = slots_.try_emplace(edge, static_cast<SlotId>(program_.slots.size()));
    if (is_new) program_.slots.push_back({.edge = edge, .is_constant = edge->constant() != nullptr});
    return entry->second;
  }

  Instruction instruction_for(const Node& node) {
    Instruction instruction{.node = &node};
    for (const Edge* edge : node.inputs()) instruction.inputs.push_back(slot_of(edge));
    for (const Edge* edge : node.outputs()) instruction.outputs.push_back(slot_of(edge));
    if (const Graph* body = fused_body(node)) {
      for (size_t i = 0; i < node.inputs().size(); ++i) slots_[body->inputs()[i]] = instruction.inputs[i];
      slots_[body->outputs()[0]] = instruction.outputs[0];
      for (const Node& part : body->nodes()) instruction.parts.push_back(instruction_for(part));
    } else {
      instruction.is_eager = node.def->has(kDynamic) || !std::ranges::all_of(node.inputs(), can_be_planned) ||
                             !std::ranges::all_of(node.outputs(), can_be_planned);
    }
    return instruction;
  }

  Program& program_;
  std::unordered_map<const Edge*, SlotId> slots_;
};

void collect_constants(const Graph& graph, std::unordered_set<const Constant*>& constants) {
  for (const Node& node : graph.nodes()) {
    for (const Edge* edge : node.inputs()) {
      if (edge && edge->constant()) constants.insert(edge->constant().get());
    }
    for (const Graph* subgraph : node.subgraphs()) collect_constants(*subgraph, constants);
  }
}

}  // namespace

CompiledGraph::CompiledGraph(Graph graph, std::unique_ptr<Backend> backend, const Threads& threads)
    : graph_(std::move(graph)), backend_(std::move(backend)) {
  add_program(graph_);
  lower(threads);
  load_constants(threads);
  graph_.release_constants();
}

void CompiledGraph::add_program(const Graph& graph) {
  ProgramWriter(programs_[&graph]).write(graph);
  for (const Node& node : graph.nodes()) {
    if (fused_body(node)) continue;
    for (const Graph* subgraph : node.subgraphs()) add_program(*subgraph);
  }
}

void CompiledGraph::lower(const Threads& threads) {
  std::vector<Instruction*> pending;
  for (auto& [graph, program] : programs_) {
    for (Instruction& instruction : program.instructions) {
      if (!instruction.is_eager) pending.push_back(&instruction);
    }
  }
  // Packing is most of the time that a large model takes to load. A small one is done before a thread has started.
  constexpr size_t kBytesWorthThreads = size_t{1} << 20;
  (constant_bytes(graph_) > kBytesWorthThreads ? threads : Threads())
      .for_each(std::ssize(pending), [&](int64_t index, int) {
        Instruction& instruction = *pending[index];
        try {
          instruction.kernel = backend_->lower(*instruction.node);
          for (Instruction& part : instruction.parts) part.kernel = backend_->lower(*part.node);
        } catch (...) {
          rethrow_with_context(describe(*instruction.node));
        }
      });
}

void CompiledGraph::load_constants(const Threads& threads) {
  std::unordered_map<const Constant*, Value> loaded;
  for (auto& entry : programs_) {
    Program& program = entry.second;
    const auto load = [&](SlotId id) {
      if (id == kNoSlot || !program.slots[id].is_constant) return;
      const Constant& constant = *program.slots[id].edge->constant();
      Value& value = loaded[&constant];
      if (value.is_none()) value = constant.load(threads);
      program.slots[id].constant = value;
    };
    std::ranges::for_each(program.outputs, load);
    for (const Instruction& instruction : program.instructions) {
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        if (!instruction.has_packed(i)) load(instruction.inputs[i]);
      }
      for (const Instruction& part : instruction.parts) {
        for (size_t i = 0; i < part.inputs.size(); ++i) {
          if (part.node->input(i) && part.node->input(i)->constant()) load(part.inputs[i]);
        }
      }
    }
  }
}

size_t constant_bytes(const Graph& graph) {
  std::unordered_set<const Constant*> constants;
  collect_constants(graph, constants);
  size_t bytes = 0;
  for (const Constant* constant : constants) bytes += constant->byte_size();
  return bytes;
}

}  // namespace ferrule
