#pragma once

#include <span>

#include "backend/layout.h"
#include "backend/step.h"
#include "ops/typed_attributes.h"

namespace ferrule {

class Backend;

/// What a step reads and writes. Omitted views are passed over.
struct Work {
  std::string_view kernel;
  std::vector<View> reads{};
  std::vector<View> writes{};
  /// Those of `reads`, by position, of which each element is read only before the same element of `writes[0]` is
  /// written.
  SmallVector<int> overwritable{};
  size_t scratch_bytes = 0;
  double flops = 0;
  int64_t weight_bytes = 0;
};

/// A kernel's view of its node, for one set of shapes, and of the plan that it adds to.
class Binder {
 public:
  struct Input {
    View view;
    const Tensor* value = nullptr;
  };

  /// Where a node's first output is going to be copied: from `start` on, along an axis of a larger value.
  struct Destination {
    View* whole = nullptr;  ///< It has no address until one of its parts is made in place.
    size_t axis = 0;
    int64_t start = 0;
  };

  /// `outputs` come with their types and shapes.
  Binder(StepList& list, const Backend& backend, int threads, const Operation& operation, std::span<const Input> inputs,
         std::span<View> outputs)
      : list_(list), backend_(backend), threads_(threads), operation_(operation), inputs_(inputs), outputs_(outputs) {}

  /// For a part of the same node's work, on other views.
  Binder nested(std::span<const Input> inputs, std::span<View> outputs) const {
    Binder part(list_, backend_, threads_, operation_, inputs, outputs);
    part.layout_ = layout_;
    return part;
  }

  const Backend& backend() const { return backend_; }
  const Operation& operation() const { return operation_; }
  const Attributes& attributes() const { return operation_.attributes; }
  int threads() const { return threads_; }
  /// The layout that a kernel which chooses is to run in.
  ChannelLayout layout() const { return layout_; }
  void set_layout(ChannelLayout layout) { layout_ = layout; }

  size_t num_inputs() const { return inputs_.size(); }
  /// A view that does not exist, if the input is omitted.
  const View& input(size_t index) const;
  /// The value of a constant or of one of the operator's `shape_inputs`, and otherwise null.
  const Tensor* value(size_t index) const { return index < inputs_.size() ? inputs_[index].value : nullptr; }

  size_t num_outputs() const { return outputs_.size(); }
  const View& output(size_t index = 0) const;
  void set_output(size_t index, View view) { outputs_[index] = std::move(view); }
  /// Gives an output new memory, with its axes in `order`. An omitted output stays as it is.
  View allocate_output(size_t index, const Axes& order);
  View allocate_output(size_t index = 0) { return allocate_output(index, natural_order(output(index).rank())); }
  void set_destination(const Destination& destination) { destination_ = destination; }
  /// For a result that a kernel writes even if the node omits it. Otherwise it becomes that output.
  View allocate_result(size_t index, DataType type, const Shape& shape, const Axes& order);

  /// Memory for the first output as a matrix: the last axis of `order` is dense, and the others make evenly spaced
  /// rows. The rows may have gaps between them, if that lets the output be made where it is going.
  View allocate_output_rows(const Axes& order);

  /// Memory that lasts for as long as steps use it.
  View allocate(DataType type, const Shape& shape, const Axes& order);
  View allocate_floats(int64_t count) { return allocate(DataType::kFloat32, {count}, {0}); }
  View constant(const Tensor& tensor);
  /// Lets new memory be that of an input, if nothing else reads it any more: see `StepList::BufferInfo`.
  void offer_to_replace_in_pieces(size_t input, const View& target);

  void copy(const View& source, const View& target);
  /// The view if it lies without gaps in this order, and otherwise a copy that does.
  View in_order(const View& view, const Axes& order);
  View contiguous(const View& view) { return in_order(view, natural_order(view.rank())); }
  /// The view if it is dense along the axis, and otherwise a copy with that axis last.
  View dense_along(const View& view, size_t axis);
  View reshaped(const View& view, const Shape& shape);
  /// The view if it has that type, and otherwise a copy that does.
  View converted(const View& view, DataType type);
  /// What `make` derives from a view. Later nodes that ask for the same `purpose` share it.
  View derived(const View& view, std::string_view purpose, FunctionRef<View()> make);
  /// A copy of a view on another device. One of the two is the CPU. The view must be on this binder's device, or
  /// contiguous.
  View sent_to(Device device, const View& view);

  template <std::invocable<const Frame&> Run>
  void emit(const Work& work, Run run) {
    add_step(work, std::move(run), sizeof(Run));
  }
  /// Emits a step that runs the operator's reference kernel.
  void emit_reference();

 private:
  void add_step(const Work& work, std::function<void(const Frame&)> run, size_t closure_bytes);

  StepList& list_;
  const Backend& backend_;
  int threads_;
  const Operation& operation_;
  std::span<const Input> inputs_;
  std::span<View> outputs_;
  Destination destination_;
  ChannelLayout layout_ = ChannelLayout::kChannelsLast;
};

}  // namespace ferrule
