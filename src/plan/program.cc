#include "plan/program.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "core/cancellation.h"
#include "ops/fused/fused.h"

namespace ferrule {
namespace {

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
    check_cancellation();
    Instruction instruction{.node = &node};
    for (const Edge* edge : node.inputs()) instruction.inputs.push_back(slot_of(edge));
    for (const Edge* edge : node.outputs()) instruction.outputs.push_back(slot_of(edge));
    if (const Graph* body = fused_body(node)) {
      for (size_t i = 0; i < node.inputs().size(); ++i) slots_[body->inputs()[i]] = instruction.inputs[i];
      slots_[body->outputs()[0]] = instruction.outputs[0];
      for (const Node& part : body->nodes()) instruction.parts.push_back(instruction_for(part));
    } else {
      instruction.is_dynamic = is_dynamic(node);
    }
    return instruction;
  }

  Program& program_;
  std::unordered_map<const Edge*, SlotId> slots_;
};

// Lets go of each constant once every node that reads it has packed it, so that weights in memory are not held twice.
class ConstantUses {
 public:
  explicit ConstantUses(std::span<Instruction* const> instructions) {
    for (const Instruction* instruction : instructions) {
      for (const Edge* edge : instruction->node->inputs()) {
        if (!edge || !edge->constant()) continue;
        unpacked_.try_emplace(edge, edge->consumers().size() + (edge->is_graph_output() ? 1 : 0));
        total_bytes_ += edge->constant()->byte_size();
      }
    }
  }

  size_t total_bytes() const { return total_bytes_; }
  double share_done() const { return static_cast<double>(done_bytes_ + 1) / static_cast<double>(total_bytes_ + 1); }

  /// Any thread may call this.
  void finish(const Instruction& instruction) {
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      Edge* const edge = instruction.node->input(i);
      const auto found = unpacked_.find(edge);
      if (found == unpacked_.end()) continue;
      done_bytes_ += edge->constant()->byte_size();
      if (instruction.has_packed(i) && --found->second == 0) edge->release_constant();
    }
  }

 private:
  std::unordered_map<const Edge*, std::atomic<size_t>> unpacked_;
  size_t total_bytes_ = 0;
  std::atomic<size_t> done_bytes_{0};
};

}  // namespace

bool is_dynamic(const Node& node) {
  const auto can_be_planned = [](const Edge* edge) {
    return edge == nullptr || (edge->info.is_plain_tensor() && edge->info.type != DataType::kString &&
                               edge->info.type != DataType::kUndefined);
  };
  return !fused_body(node) && (node.def->has(kDynamic) || !std::ranges::all_of(node.inputs(), can_be_planned) ||
                               !std::ranges::all_of(node.outputs(), can_be_planned));
}

CompiledGraph::CompiledGraph(Graph graph, Backends backends, cpu::WeightStore& weights, const Threads& threads,
                             const Progress& progress)
    : graph_(std::move(graph)), backends_(std::move(backends)) {
  add_program(graph_);
  lower(threads, progress);
  load_constants(weights, threads);
  graph_.release_constants();
}

Backend* CompiledGraph::backend_of(Device device) const {
  const auto found = std::ranges::find(backends_, device, &Backend::device);
  return found == backends_.end() ? nullptr : found->get();
}

void CompiledGraph::add_program(const Graph& graph) {
  ProgramWriter(programs_[&graph]).write(graph);
  programs_[&graph].lowers_nodes_alike = std::ranges::all_of(backends_, &Backend::lowers_nodes_alike);
  for (const Node& node : graph.nodes()) {
    if (fused_body(node)) continue;
    for (const Graph* subgraph : node.subgraphs()) add_program(*subgraph);
  }
}

void CompiledGraph::lower(const Threads& threads, const Progress& progress) {
  std::vector<Instruction*> pending;
  for (auto& [graph, program] : programs_) {
    for (Instruction& instruction : program.instructions) {
      if (!instruction.is_dynamic) pending.push_back(&instruction);
    }
  }
  // Packing is most of the time that a large model takes to load. A small one is done before a thread has started.
  constexpr size_t kBytesWorthThreads = size_t{1} << 20;
  ConstantUses uses(pending);
  (uses.total_bytes() > kBytesWorthThreads ? threads : Threads())
      .for_each(std::ssize(pending), [&](int64_t index, int worker) {
        Instruction& instruction = *pending[index];
        try {
          instruction.kernel = backend_of(instruction.node->device)->lower(*instruction.node);
          for (Instruction& part : instruction.parts) part.kernel = backend_of(part.node->device)->lower(*part.node);
        } catch (...) {
          rethrow_with_context(describe(*instruction.node));
        }
        uses.finish(instruction);
        if (progress && worker == 0) progress(uses.share_done());
      });
}

void CompiledGraph::load_constants(cpu::WeightStore& weights, const Threads& threads) {
  std::unordered_map<const Constant*, Value> loaded;
  for (auto& entry : programs_) {
    Program& program = entry.second;
    const auto load = [&](SlotId id, Device device) {
      if (id == kNoSlot || !program.slots[id].is_constant) return;
      Slot& slot = program.slots[id];
      Value& value = loaded[slot.edge->constant().get()];
      if (value.is_none()) value = weights.plain(*slot.edge->constant(), threads);
      slot.constant = value;
      if (!device.is_cpu() && std::ranges::count(slot.copies, device, &Tensor::device) == 0) {
        slot.copies.push_back(value.tensor().to(device));
      }
    };
    for (const SlotId output : program.outputs) load(output, Device());
    for (const Instruction& instruction : program.instructions) {
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        if (!instruction.has_packed(i)) load(instruction.inputs[i], instruction.node->device);
      }
      for (const Instruction& part : instruction.parts) {
        for (size_t i = 0; i < part.inputs.size(); ++i) {
          if (part.node->input(i) && part.node->input(i)->constant()) load(part.inputs[i], part.node->device);
        }
      }
    }
  }
}

}  // namespace ferrule
