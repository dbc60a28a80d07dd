#pragma once

#include <deque>
#include <memory_resource>
#include <span>
#include <unordered_map>
#include <vector>

#include "plan/schedule.h"

namespace ferrule {

/// The exact shape of every value in a segment, and the values of its shape arithmetic.
class SegmentShapes {
 public:
  struct State {
    State(DataType type, const Shape& shape)
        : info(ValueInfo::of(type, shape)), view{{}, type, shape, row_major_strides(shape)} {}

    ValueInfo info;
    View view;                      ///< Without an address until a step needs one.
    const Tensor* value = nullptr;  ///< If it is known now.
    Binder::Destination destination{};
    std::vector<View> copies;  ///< On other devices.
  };

  /// Takes the segment's inputs from `values`, which has every slot. It reads the elements only of the shape tensors.
  SegmentShapes(const Program& program, const Stage& segment, std::span<const Value> values, Environment& environment);

  /// The instructions that have not been evaluated here.
  const std::vector<const Instruction*>& to_run() const { return to_run_; }
  /// The reference stays valid.
  State& state(SlotId slot);
  /// Lets go of the values that were evaluated.
  void release_values() { results_.clear(); }

 private:
  State& define(SlotId slot, DataType type, const Shape& shape);
  void infer(const Instruction& instruction);
  std::string origins_of_sizes(const Instruction& instruction);
  bool is_small_and_known(const Instruction& instruction);
  void evaluate(const Instruction& instruction);

  const Program& program_;
  Environment& environment_;
  // Not a table of all slots: a program may have as many segments as nodes.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<SlotId, State> states_{&memory_};
  std::deque<Tensor> results_;
  std::vector<ValueInfo> infos_;
  std::vector<const Instruction*> to_run_;
};

/// The shapes of a graph's outputs, as far as they follow from those of its inputs. An input may be none.
std::vector<std::optional<Shape>> predict_shapes(const CompiledGraph& graph, std::span<const Value> inputs);

}  // namespace ferrule
