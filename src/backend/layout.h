// What a kernel tells the pass that decides, for a whole segment, where the channels of its images lie.
#pragma once

#include <limits>

#include "core/function_ref.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Of a value of [N, C, spatial...].
enum class ChannelLayout : uint8_t { kChannelsFirst, kChannelsLast };

/// The exact shapes of a node's values.
struct NodeShapes {
  size_t num_inputs;
  /// It is empty for an input that is omitted.
  FunctionRef<const Shape&(size_t index)> input;
  const Shape& output;
};

struct LayoutCosts {
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  enum class Role : uint8_t {
    /// It runs in the layout that the Binder tells it, and makes the copies that this needs.
    kChooses,
    /// Its outputs lie as its inputs do, so it is given those in the layout that is chosen for it.
    kFollows,
    /// It only renames the axes, so that its output has the other layout than its input.
    kTransposes,
  };

  /// The `images` are those of `own_images`, and all inputs that have the shape of the output.
  static LayoutCosts of(Role role, const NodeShapes& shapes, std::initializer_list<int> own_images,
                        double channels_first = 0, double channels_last = 0);
  static LayoutCosts channels_last_only(const NodeShapes& shapes, std::initializer_list<int> own_images) {
    return of(Role::kChooses, shapes, own_images, kNever);
  }

  Role role;
  /// The inputs that it reads in its layout.
  SmallVector<int> images;
  /// About the cycles that it takes on one core, in each layout. Only the difference matters.
  double channels_first;
  double channels_last;
};

}  // namespace ferrule
