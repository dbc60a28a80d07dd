#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace ferrule {

/// Numbers the values of a program. Omitted inputs and outputs are kNoSlot.
using SlotId = int;
inline constexpr SlotId kNoSlot = -1;

struct Slot {
  const Edge* edge = nullptr;
  bool is_constant = false;
  Value constant{};  ///< None if only packed forms of it are read.
};

/// A lowered node.
struct Instruction {
  const Node* node = nullptr;
  SmallVector<SlotId> inputs{};
  SmallVector<SlotId> outputs{};
  std::unique_ptr<Kernel> kernel{};
  /// The body of a fused node. It gives the shapes, and runs if the kernel declines.
  std::vector<Instruction> parts{};
  /// It cannot be planned, since its values are not plain numeric tensors or their shapes depend on data.
  bool is_eager = false;

  bool has_packed(size_t input) const { return kernel && kernel->has_packed(input); }
};

/// A lowered graph. It is immutable, and shared between threads.
struct Program {
  std::vector<Slot> slots;
  std::vector<Instruction> instructions;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
};

/// A graph and its subgraphs, lowered for a backend. Weights are held once, in the form in which they are read.
class CompiledGraph {
 public:
  /// The graph must have been through `infer_shapes`.
  CompiledGraph(Graph graph, std::unique_ptr<Backend> backend, const Threads& threads);
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;

  const Backend& backend() const { return *backend_; }
  const Program& main() const { return programs_.at(&graph_); }
  const Program& program_of(const Graph& subgraph) const { return programs_.at(&subgraph); }

 private:
  void add_program(const Graph& graph);
  void lower(const Threads& threads);
  void load_constants(const Threads& threads);

  Graph graph_;
  std::unique_ptr<Backend> backend_;
  std::map<const Graph*, Program> programs_;
};

/// The bytes of the distinct constants in a graph and its subgraphs.
size_t constant_bytes(const Graph& graph);

}  // namespace ferrule
