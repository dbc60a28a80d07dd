#pragma once

#include <span>
#include <vector>

#include "plan/memory_planner.h"
#include "plan/schedule.h"
#include "plan/stretches.h"

namespace ferrule {

/// A segment that is bound to the shapes of its inputs: a flat list of steps, and where their buffers lie.
/// Running it does not change it, so any number of threads may do so at once.
struct Plan {
  struct Port {
    SlotId slot;
    int buffer;
    DataType type;
    Shape shape;
    Device device;
    Tensor elements{};  ///< What an input must hold, if it is a shape tensor.
    /// How an output lies in its buffer, of so many bytes. These matter only under `Layouts::kKept`.
    Strides strides{};
    int64_t offset = 0;
    int64_t buffer_bytes = 0;

    bool describes(const Tensor& tensor) const {
      return tensor.type() == type && tensor.shape() == shape && tensor.device() == device;
    }
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Step> steps;
  std::vector<Stretch> stretches;
  std::vector<std::byte*> buffers;  ///< The addresses of the constants. A run fills in the rest, in a copy.
  std::vector<Tensor> constants;    ///< Those that were made for this plan.
  ArenaLayout arena;
  size_t scratch_stride = 0;
  bool is_on_cpu = true;  ///< Whether all its steps are.

  /// Whether it was bound to inputs like those among `values`, which has every slot.
  bool fits(std::span<const Value> values) const;
  /// About the memory that it holds.
  size_t byte_size() const;
};

enum class Layouts : uint8_t {
  kRowMajor,
  /// On the CPU, inputs are read by their own strides, and outputs lie as their kernels left them, perhaps in an input.
  kKept,
};

/// Works out every shape of a segment from its inputs among `values`, and has each kernel emit its steps.
/// `in_waves` is as for `plan_arena`.
Plan bind_segment(const CompiledGraph& graph, const Program& program, const Stage& segment,
                  std::span<const Value> values, Environment& environment, bool in_waves,
                  Layouts layouts = Layouts::kRowMajor);

}  // namespace ferrule
