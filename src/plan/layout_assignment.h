#pragma once

#include <unordered_map>

#include "plan/segment_shapes.h"

namespace ferrule {

struct AssignedLayout {
  ChannelLayout layout;
  /// For a kernel that follows its inputs: those that are to be copied into the layout first.
  SmallVector<int> copied_inputs;
};

using AssignedLayouts = std::unordered_map<const Instruction*, AssignedLayout>;

/// Chooses the layouts of a segment's images so that its kernels, and the copies between them, cost the least in all.
/// With two layouts that is a minimum cut. The segment's inputs must have their views. `outputs` must be row-major.
AssignedLayouts assign_layouts(SegmentShapes& shapes, std::span<const Stage::Input> inputs,
                               std::span<const SlotId> outputs);

}  // namespace ferrule
