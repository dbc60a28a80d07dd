#pragma once

#include <map>

#include "train/tape.h"

namespace ferrule::train {

/// Writes the operations that this thread runs into a graph, for as long as it lives. Any tensor that is neither one
/// of its inputs nor computed under it becomes a constant.
class Trace {
 public:
  /// For a file, operators are kept whole that would otherwise run as their parts.
  enum class Purpose : uint8_t { kCompiling, kFile, kStep };

  explicit Trace(Purpose purpose);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  virtual ~Trace();

  /// Null if there is none.
  static Trace* active();
  Purpose purpose() const { return purpose_; }
  bool has(const Tensor& tensor) const { return slot_of(tensor) && slot_of(tensor)->trace == id_; }

  /// Makes a tensor stand for an edge.
  void mark(Tensor& tensor, Edge* edge) const;
  /// The same memory, as a new input.
  Tensor add_input(const Tensor& tensor);
  /// Names the constant that a tensor becomes, if it is used.
  void name_constant(const Tensor& tensor, std::string name);
  void add_node(const Operation& operation, std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// `copy` has the same elements, perhaps under another shape.
  void add_copy(const Tensor& source, Tensor& copy);
  Graph finish(std::span<const Tensor> outputs);

 protected:
  struct Outsider {
    Tensor tensor;  // Kept, so that no other takes its address.
    std::string name{};
    Edge* edge = nullptr;
    bool is_fixed = false;  // These three are for a step.
    bool is_read = false;
    bool is_updated = false;
  };

  Outsider& outsider_for(const Tensor& tensor);
  virtual Edge* edge_of(const Tensor& tensor);

  Purpose purpose_;
  uint64_t id_;
  Trace* outer_;
  Graph graph_;
  std::multimap<const void*, Outsider> outsiders_;
};

/// Throws if the tensor is being traced or has no elements, since what is done with its elements would be missing from
/// the graph.
void refuse_to_read_if_traced(const Tensor& tensor);

}  // namespace ferrule::train
