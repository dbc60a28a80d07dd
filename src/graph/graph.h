#pragma once

#include <deque>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/limits.h"
#include "graph/attributes.h"
#include "graph/constant.h"

namespace ferrule {

class Node;
struct OpDef;

/// A value in a graph: one of its inputs, a constant, or an output of a node.
class Edge {
 public:
  explicit Edge(int id) : id_(id) {}

  /// Unique within the graph, and below its `edge_count()`.
  int id() const { return id_; }
  Node* producer() const { return producer_; }
  /// One entry for each time that a node reads the edge, in no particular order.
  const std::vector<Node*>& consumers() const { return consumers_; }
  bool is_graph_output() const { return !output_positions_.empty(); }
  bool is_used() const { return is_graph_output() || !consumers_.empty(); }
  /// The node that reads the edge, if that is its only use.
  Node* sole_consumer() const { return consumers_.size() == 1 && !is_graph_output() ? consumers_[0] : nullptr; }
  const ConstantPtr& constant() const { return constant_; }
  /// The value, if the edge is a constant that is in memory. Small constants always are.
  const Tensor* value() const { return constant_ ? constant_->resident() : nullptr; }
  /// Lets go of the constant, once a backend has what it needs of it.
  void release_constant() { constant_.reset(); }

  std::string name;  ///< For messages. It may be empty, and need not be unique.
  ValueInfo info;
  /// The 16-bit type that the model gives a value which is computed as float32. A device may store it so.
  DataType narrow_type = DataType::kUndefined;

 private:
  friend class Graph;

  int id_;
  Node* producer_ = nullptr;
  // Each use knows its place at both ends, so that changing it takes no search, however many there are.
  std::vector<Node*> consumers_;
  SmallVector<uint32_t, 2> input_positions_;  // For each consumer.
  std::vector<size_t> output_positions_;
  ConstantPtr constant_;
};

/// An operator with its settings, apart from its place in a graph.
struct Operation {
  std::string op_type;
  Attributes attributes{};
  std::string domain{};  ///< Empty for the standard operators.
  std::string name{};
  /// Subgraphs are self-contained. What they read from outer scopes is appended to the inputs of the node, and to the
  /// inputs of each of its subgraphs; this counts those.
  size_t num_captures = 0;
  Device device{};
  /// A sum of whole numbers must come out whole, which rules out Winograd's algorithm and the FFT.
  bool needs_exact_sums = false;
  const OpDef* def = nullptr;              ///< Set by `resolve`.
  std::shared_ptr<const void> prepared{};  ///< What the definition's `prepare` made of the attributes.

  /// Whether this is the standard operator of that name.
  bool is(std::string_view type) const { return domain.empty() && op_type == type; }
  std::vector<Graph*> subgraphs() const;
};

/// As in "node 'encoder/add_3' (Add)".
std::string describe(const Operation& operation);

class Node : public Operation {
 public:
  explicit Node(Operation operation) : Operation(std::move(operation)) {}

  /// Omitted optional inputs and outputs are null.
  const std::vector<Edge*>& inputs() const { return inputs_; }
  const std::vector<Edge*>& outputs() const { return outputs_; }
  /// Null also beyond the end.
  Edge* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Edge* output(size_t index = 0) const { return index < outputs_.size() ? outputs_[index] : nullptr; }
  /// Of the first two inputs, the one beside `edge`.
  Edge* other_input(const Edge* edge) const { return input(input(0) == edge ? 1 : 0); }
  /// Whether any output from `first` on is used.
  bool has_used_output(size_t first = 0) const;

 private:
  friend class Graph;

  std::vector<Edge*> inputs_;
  SmallVector<uint32_t, 4> consumer_positions_;  // For each input.
  std::vector<Edge*> outputs_;
  std::list<Node>::iterator position_;
};

/// Nodes in an order in which they can run, and the edges between them. Addresses of both are stable.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  const std::vector<Edge*>& inputs() const { return inputs_; }
  /// Any edge may be an output, and more than once.
  const std::vector<Edge*>& outputs() const { return outputs_; }
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  size_t edge_count() const { return edges_.size(); }

  /// An edge that awaits its producer.
  Edge* add_edge(std::string name = {});
  Edge* add_input(std::string name, ValueInfo info);
  Edge* add_constant(ConstantPtr constant, std::string name = {});
  /// For edges of another graph: the same constants, and an input for each of the others. Null stays null.
  std::vector<Edge*> add_stand_ins(std::vector<Edge*> edges);
  void add_output(Edge* edge);
  void set_outputs(std::span<Edge* const> edges);
  /// Adds a node before another, or at the end. `outputs` are fresh from `add_edge`.
  Node& add_node(Operation operation, std::vector<Edge*> inputs, std::vector<Edge*> outputs, Node* before = nullptr);
  /// Copies the nodes of `other`, reading `inputs` in place of its inputs, and returns what stands for its outputs.
  std::vector<Edge*> add_copy_of(const Graph& other, std::span<Edge* const> inputs, Node* before = nullptr);

  void set_inputs(Node& node, std::vector<Edge*> inputs);
  void set_input(Node& node, size_t index, Edge* edge);
  /// Marks an optional output, which nothing uses, as omitted.
  void omit_output(Node& node, size_t index);
  /// Makes every use of `from`, as a graph output too, a use of `to`.
  void replace_uses(Edge* from, Edge* to);
  /// Removes a graph input that nothing uses.
  void remove_input(size_t index);
  /// Removes a node whose outputs nothing uses.
  void remove_node(Node& node);
  /// Removes the nodes and constants that no output depends on.
  void remove_unused();
  /// Puts each node after those that it reads from, and otherwise keeps their order. Throws if there is a cycle.
  void sort();

  /// Lets go of the constants, in subgraphs too, once a backend has what it needs of them.
  void release_constants();

  /// A copy that shares only the constants.
  Graph clone() const;

  std::string name;
  Limits limits;  ///< Inference and folding keep to these.

 private:
  std::deque<Edge> edges_;
  std::list<Node> nodes_;
  std::vector<Edge*> inputs_;
  std::vector<Edge*> outputs_;
};

/// Visits a graph's subgraphs, at any depth, and then the graph.
void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> visit);
/// The distinct constants that a graph and its subgraphs use, in the order of their first use.
std::vector<const Constant*> constants_of(const Graph& graph);
/// The input, constant or result of that name, or null.
Edge* find_edge(const Graph& graph, std::string_view name);

/// One line for each node, for people to read.
std::string to_string(const Graph& graph);

}  // namespace ferrule
