#pragma once

#include <cstring>

#include "backend/binder.h"
#include "cuda/launcher.h"

namespace ferrule::cuda {

/// Strides of a view, and the field of a kernel that is to get them.
struct StepsOf {
  Strides strides;
  Steps* steps;
};

/// The walk over a shape that follows the memory of the first view, in as few axes as all the views allow.
Walk make_walk(const Shape& shape, std::span<const StepsOf> views);
/// Whether that has few enough axes.
bool can_walk(const Shape& shape, std::span<const StepsOf> views);

/// Builds the step of one launch, whose pointers are filled in each time that it runs.
template <class Launch>
class Emitter {
 public:
  Emitter() = default;
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  Launch* operator->() { return &launch_; }
  Launch& operator*() { return launch_; }
  Work& work() { return work_; }

  /// Each takes a field of the launch, and leaves it null for a view that is omitted.
  void reads(void*& field, const View& view) { note(field, view, work_.reads); }
  void writes(void*& field, const View& view) { note(field, view, work_.writes); }
  template <class Operand>
  void reads(Operand& operand, const View& view) {
    reads(operand.data, view);
    add_to_walk(operand, view);
  }
  template <class Operand>
  void writes(Operand& operand, const View& view) {
    writes(operand.data, view);
    add_to_walk(operand, view);
  }

  /// For an array whose steps are the view's own strides, and not those of a walk.
  void reads_by_axis(Array& array, const View& view) {
    reads(array.data, view);
    if (!view.exists()) return;
    array.type = view.type;
    std::ranges::copy(view.strides, array.steps.begin());
  }
  /// For a field that no view stands behind.
  void walks(Steps& steps, const Strides& strides) { steps_.push_back({strides, &steps}); }

  /// A walk for the arrays so far, which have this shape. It follows the memory of the first.
  Walk walk(const Shape& shape) const { return make_walk(shape, steps_); }
  /// The same for Lines, which run along the flagged axes: through memory, or `in_order` through the shape.
  LineWalk walk_lines(const Shape& shape, std::span<const bool> is_along, bool in_order = false) const {
    Shape apart = shape;
    Shape along = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) (is_along[axis] ? apart : along)[axis] = 1;
    Steps unused;
    std::vector<StepsOf> views = steps_along_;
    if (in_order) views.insert(views.begin(), {row_major_strides(along), &unused});
    return {make_walk(apart, steps_), make_walk(along, views)};
  }

  void emit(Binder& binder, std::string_view name) {
    if (std::ranges::all_of(work_.writes, [](const View& view) { return view.size() == 0; })) return;
    work_.kernel = name;
    binder.emit(work_, [&launcher = launcher_of(binder), launch = launch_, pointers = pointers_](const Frame& frame) {
      Launch placed = launch;
      for (const auto& [offset, address] : pointers) {
        void* const data = frame.at<std::byte>(address);
        std::memcpy(reinterpret_cast<std::byte*>(&placed) + offset, &data, sizeof(data));
      }
      launcher.launch(static_cast<GpuQueue&>(*frame.queue), placed);
    });
  }

 private:
  void note(void*& field, const View& view, std::vector<View>& views) {
    if (!view.exists()) return;
    views.push_back(view);
    pointers_.emplace_back(reinterpret_cast<std::byte*>(&field) - reinterpret_cast<std::byte*>(&launch_), view.address);
  }

  template <class Operand>
  void add_to_walk(Operand& operand, const View& view) {
    if (!view.exists()) return;
    operand.type = view.type;
    steps_.push_back({view.strides, &operand.steps});
    if constexpr (std::is_same_v<Operand, Lines>) steps_along_.push_back({view.strides, &operand.along});
  }

  Launch launch_{};
  Work work_{};
  std::vector<std::pair<ptrdiff_t, Address>> pointers_;
  std::vector<StepsOf> steps_;
  std::vector<StepsOf> steps_along_;
};

}  // namespace ferrule::cuda
