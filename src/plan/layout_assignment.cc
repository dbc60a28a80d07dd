#include "plan/layout_assignment.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "plan/min_cut.h"

namespace ferrule {
namespace {

using Role = LayoutCosts::Role;

constexpr int kFirst = MinCut::kSource;
constexpr int kLast = MinCut::kSink;
constexpr int kUnknown = -1;

constexpr double kCyclesToCopyAnElement = 0.7;
// Where places are equally good, a copy is left to a kernel that needs it, which may make it on its way.
constexpr double kShareForCopyingEarly = 0.05;

bool has_two_layouts(const Shape& shape) {
  return shape.size() > 2 && shape[1] > 1 && size_between(shape, 2, shape.size()) > 1;
}

class LayoutProblem {
 public:
  explicit LayoutProblem(SegmentShapes& shapes) : shapes_(shapes) {}

  void add_input(SlotId slot) {
    const View& view = shapes_.state(slot).view;
    if (Image* const image = image_in(slot)) image->producer = view.is_dense_along(1) ? kLast : kFirst;
  }

  void add_output(SlotId slot) {
    if (Image* const image = image_in(slot)) image->readers.push_back(kFirst);
  }

  void add(const Instruction& instruction, LayoutCosts costs) {
    const int vertex = std::isinf(costs.channels_first)  ? kLast
                       : std::isinf(costs.channels_last) ? kFirst
                                                         : cut_.add_vertex();
    if (const double saving = costs.channels_last - costs.channels_first; std::isfinite(saving))
      saving > 0 ? cut_.add_edge(kFirst, vertex, saving) : cut_.add_edge(vertex, kLast, -saving);
    for (const int input : costs.images) {
      Image* const image = image_in(instruction.inputs[input]);
      if (image == nullptr || image->producer == kUnknown) continue;
      image->readers.push_back(vertex);
      if (costs.role != Role::kFollows) continue;
      cut_.add_edge(image->producer, vertex, kShareForCopyingEarly * image->copy_cost);
      cut_.add_edge(vertex, image->producer, kShareForCopyingEarly * image->copy_cost);
    }
    for (const SlotId slot : instruction.outputs) {
      if (Image* const image = image_in(slot))
        image->producer = costs.role == Role::kTransposes ? kFirst + kLast - vertex : vertex;
    }
    choices_.push_back({&instruction, std::move(costs), vertex});
  }

  AssignedLayouts solve() {
    for (const auto& [slot, image] : images_) charge_for_copy(image);
    const std::vector<bool> is_first = cut_.solve();
    AssignedLayouts layouts;
    for (const auto& [instruction, costs, vertex] : choices_) {
      AssignedLayout& assigned = layouts[instruction];
      assigned.layout = is_first[vertex] ? ChannelLayout::kChannelsFirst : ChannelLayout::kChannelsLast;
      if (costs.role != Role::kFollows) continue;
      for (const int input : costs.images) {
        const Image* const image = image_in(instruction->inputs[input]);
        if (image && image->producer != kUnknown && is_first[image->producer] != is_first[vertex])
          assigned.copied_inputs.push_back(input);
      }
    }
    return layouts;
  }

 private:
  // The producer and the readers are vertices of the cut.
  struct Image {
    double copy_cost;
    int producer = kUnknown;
    SmallVector<int> readers{};
  };
  struct Choice {
    const Instruction* instruction;
    LayoutCosts costs;
    int vertex;
  };

  Image* image_in(SlotId slot) {
    if (slot == kNoSlot || !has_two_layouts(shapes_.state(slot).view.shape)) return nullptr;
    const auto size = static_cast<double>(shapes_.state(slot).view.size());
    return &images_.try_emplace(slot, Image{kCyclesToCopyAnElement * size}).first->second;
  }

  // One copy serves all readers that want the other layout. So the cost lies on an edge to a vertex that any of them
  // draws over to its side.
  void charge_for_copy(const Image& image) {
    if (image.producer == kUnknown || image.readers.empty()) return;
    const bool has_one_reader = image.readers.size() == 1;
    const int any_last = has_one_reader ? image.readers[0] : cut_.add_vertex();
    const int any_first = has_one_reader ? image.readers[0] : cut_.add_vertex();
    cut_.add_edge(image.producer, any_last, image.copy_cost);
    cut_.add_edge(any_first, image.producer, image.copy_cost);
    for (const int reader : image.readers) {
      cut_.add_edge(any_last, reader, LayoutCosts::kNever);
      cut_.add_edge(reader, any_first, LayoutCosts::kNever);
    }
  }

  SegmentShapes& shapes_;
  MinCut cut_;
  std::map<SlotId, Image> images_;
  std::vector<Choice> choices_;
};

std::optional<LayoutCosts> costs_of(const Instruction& instruction, SegmentShapes& shapes) {
  const Shape omitted;
  const auto shape_in = [&](SlotId slot) -> const Shape& {
    return slot == kNoSlot ? omitted : shapes.state(slot).view.shape;
  };
  const auto input = [&](size_t index) -> const Shape& { return shape_in(instruction.inputs[index]); };
  if (!instruction.node->device.is_cpu() || instruction.outputs.empty()) return std::nullopt;
  const NodeShapes node{instruction.inputs.size(), input, shape_in(instruction.outputs[0])};
  // A reference kernel reads and writes row-major arrays.
  if (!instruction.kernel && instruction.parts.empty()) {
    return instruction.inputs.empty()
               ? std::nullopt
               : std::optional(LayoutCosts::of(Role::kChooses, node, {0}, 0, LayoutCosts::kNever));
  }
  const bool is_image = node.output.size() > 2 && element_count(node.output) > 0;
  return instruction.kernel && is_image ? instruction.kernel->layout_costs(node) : std::nullopt;
}

}  // namespace

AssignedLayouts assign_layouts(SegmentShapes& shapes, std::span<const Stage::Input> inputs,
                               std::span<const SlotId> outputs) {
  // Without a kernel that chooses, nothing would ever leave the layout that it came in.
  const auto chooses = [&](const Instruction* instruction) {
    const std::optional<LayoutCosts> costs = instruction->kernel ? costs_of(*instruction, shapes) : std::nullopt;
    return costs && costs->role == Role::kChooses;
  };
  if (std::ranges::none_of(shapes.to_run(), chooses)) return {};
  LayoutProblem problem(shapes);
  for (const Stage::Input& input : inputs) problem.add_input(input.slot);
  for (const Instruction* instruction : shapes.to_run()) {
    if (std::optional<LayoutCosts> costs = costs_of(*instruction, shapes)) problem.add(*instruction, *std::move(costs));
  }
  for (const SlotId slot : outputs) problem.add_output(slot);
  return problem.solve();
}

}  // namespace ferrule
