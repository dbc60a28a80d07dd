#pragma once

#include <functional>
#include <set>

#include "core/optimizer_step.h"
#include "train/trace.h"

namespace ferrule::train {

/// A step of training as a graph, and what must happen around each run of that.
struct TracedStep {
  /// An input of the graph after the arguments. It is called before each run.
  using Source = std::function<Tensor()>;
  struct Update {
    size_t parameter;                          ///< Among the graph's inputs.
    std::function<OptimizerStep()> next_step;  ///< All of it but the gradient.
    Tensor steps;                              ///< Counts those that have been taken.
  };

  /// Its outputs are the results, then a value for each of `stores`, and then a gradient for each of `updates`.
  Graph graph;
  size_t result_count = 0;
  std::vector<Source> sources;
  Tensors examples;                                        ///< One for each source, with its layout.
  std::vector<std::function<void(const Tensor&)>> stores;  ///< An empty one drops its value.
  std::vector<Update> updates;
  Tensors cleared;  ///< Leaves that end without a gradient.
  Tensors changed;  ///< From outside. No argument may share memory with one.
  /// The graph is right for as long as all of these hold.
  std::vector<std::function<bool()>> guards;
};

/// Traces a whole step: forward, backward and update. Nothing is computed, and nothing outside is changed. Results
/// are stand-ins without elements, and the tensors from outside become inputs, since they may change between runs.
///
/// What a graph cannot follow throws kUnsupported.
class StepTrace final : public Trace {
 public:
  StepTrace() : Trace(Purpose::kStep) {}

  /// Null if the thread's trace is of another kind, or if there is none.
  static StepTrace* active();

  Tensor add_argument(const Tensor& tensor);
  /// Adds a node. Its `constants` are the inputs whose elements decide what it does.
  Tensors add(const Operation& operation, std::span<const Tensor> inputs, const SmallVector<bool>& constants,
              std::span<const ValueInfo> outputs);
  /// A tensor that is made anew for each run, as random numbers are.
  Tensor add_source(DataType type, const Shape& shape, TracedStep::Source source);

  /// Lets the elements of a tensor be compiled in. The step is traced again if they are overwritten.
  void fix(const Tensor& tensor) { outsider_for(tensor).is_fixed = true; }
  bool is_fixed(const Tensor& tensor) { return !has(tensor) && outsider_for(tensor).is_fixed; }

  /// Notes that the step's code looks at the elements of a tensor from outside, with the same consequence.
  void note_read(const Tensor& tensor);

  /// These stand for `grad`, `set_grad`, `assign` and an optimizer's step.
  Tensor gradient_of(const Tensor& leaf);
  void set_gradient(const Tensor& leaf, const Tensor& gradient);
  void overwrite(const Tensor& target, const Tensor& source);
  void update(const Tensor& parameter, TracedStep::Update update);

  /// Has a tensor computed even if nothing needs it. A loss checks its labels, and so fails before any update.
  void keep(const Tensor& tensor) { kept_.push_back(edge_of(tensor)); }

  TracedStep finish_step(Tensors results);

 private:
  struct Leaf {
    Tensor tensor;
    Tensor gradient{};
    bool has_read_earlier = false;  // The gradient that it had before the step.
    bool is_written = false;
    bool is_consumed = false;
  };
  /// An input of the graph after the arguments: a tensor from outside, or else one that is made for each run.
  struct Input {
    Edge* edge;
    Outsider* outsider;
    TracedStep::Source source{};
  };

  Edge* edge_of(const Tensor& tensor) override;
  Tensor stand_in(DataType type, const Shape& shape, Edge* edge);
  Leaf* find_leaf(const Tensor& tensor);
  void finish_gradients(TracedStep& step);
  void finish_inputs(TracedStep& step);
  void refuse_overlaps() const;

  std::shared_ptr<int> stand_ins_ = std::make_shared<int>();  // Each of them shares this.
  std::vector<Input> inputs_;
  std::vector<Leaf> leaves_;
  std::map<const AutogradSlot*, size_t> leaf_positions_;
  std::map<const AutogradSlot*, Tensor> watched_;
  std::vector<Outsider*> overwritten_;
  std::map<const Edge*, const Edge*> viewed_;  // For each edge that may be a view, the one whose memory it has.
  std::set<const Edge*> replaced_;             // What tensors were before they were overwritten.
  std::vector<Edge*> kept_;
  struct Update {
    Edge* parameter;
    Edge* gradient;
    TracedStep::Update traced;
  };
  std::vector<Update> updates_;
};

/// Whether the ranges of memory that they reach have a byte in common.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Comes before reading a tensor's elements on the host. Throws if a trace could not follow that.
void prepare_to_read(const Tensor& tensor);

}  // namespace ferrule::train
