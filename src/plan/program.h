#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "cpu/weight_store.h"

namespace ferrule {

/// Numbers the values of a program. Omitted inputs and outputs are kNoSlot.
using SlotId = int;
inline constexpr SlotId kNoSlot = -1;

struct Slot {
  const Edge* edge = nullptr;
  bool is_constant = false;
  Value constant{};              ///< None if only packed forms of it are read.
  std::vector<Tensor> copies{};  ///< Of the constant, on the other devices that read it.
};

/// Whether a node cannot be planned, since its values are not plain numeric tensors or their shapes depend on data.
bool is_dynamic(const Node& node);

/// A lowered node.
struct Instruction {
  const Node* node = nullptr;
  SmallVector<SlotId> inputs{};
  SmallVector<SlotId> outputs{};
  std::unique_ptr<Kernel> kernel{};
  /// The body of a fused node. It gives the shapes, and runs if the kernel declines.
  std::vector<Instruction> parts{};
  bool is_dynamic = false;

  bool has_packed(size_t input) const { return kernel && kernel->has_packed(input); }
};

/// A lowered graph. It is immutable, and shared between threads.
struct Program {
  std::vector<Slot> slots;
  std::vector<Instruction> instructions;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  bool lowers_nodes_alike = true;  ///< As all its backends do.
};

/// The CPU's backend is the last.
using Backends = std::vector<std::unique_ptr<Backend>>;
/// Told what share of some work is done, on the thread that asked for the work.
using Progress = std::function<void(double done)>;

/// A graph and its subgraphs, lowered. Weights are held once, in the form in which they are read.
class CompiledGraph {
 public:
  /// The graph must have been through `infer_shapes`, and each node's device must have a backend.
  CompiledGraph(Graph graph, Backends backends, cpu::WeightStore& weights, const Threads& threads,
                const Progress& progress);
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;

  const Graph& graph() const { return graph_; }
  const Backends& backends() const { return backends_; }
  /// Null if no node could have been placed there.
  Backend* backend_of(Device device) const;
  const Program& main() const { return programs_.at(&graph_); }
  const Program& program_of(const Graph& subgraph) const { return programs_.at(&subgraph); }

 private:
  void add_program(const Graph& graph);
  void lower(const Threads& threads, const Progress& progress);
  void load_constants(cpu::WeightStore& weights, const Threads& threads);

  Graph graph_;
  Backends backends_;
  std::map<const Graph*, Program> programs_;
};

}  // namespace ferrule
