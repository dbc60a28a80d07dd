#include "backend/binder.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "backend/backend.h"
#include "backend/operands.h"
#include "core/tensor_internals.h"
#include "ops/op_def.h"

namespace ferrule {
namespace {

const View& omitted() {
  static const View& view = *new View;
  return view;
}

bool have_one_layout(const View& a, const View& b) {
  if (a.type != b.type || a.shape != b.shape || a.address.offset != b.address.offset) return false;
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// The operands of a reference kernel, without their memory.
struct Operands {
  explicit Operands(std::span<const View> views) {
    for (const View& view : views) {
      values.push_back(view.exists() ? TensorInternals::without_elements(view.type, view.shape) : Value());
      addresses.push_back(view.address);
    }
  }

  std::vector<Value> values;
  std::vector<Address> addresses;
};

// Copies of those that point at one run's memory. They lie in scratch memory, so that a warm run allocates nothing.
class PlacedOperands {
 public:
  PlacedOperands(const Operands& operands, const Frame& frame)
      : scratch_(frame.environment.scratch),
        mark_(scratch_.mark()),
        values_(reinterpret_cast<Value*>(scratch_.allocate(operands.values.size() * sizeof(Value))),
                operands.values.size()) {
    std::ranges::uninitialized_copy(operands.values, values_);
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].is_tensor())
        TensorInternals::repoint(values_[i].tensor(), frame.at<std::byte>(operands.addresses[i]));
    }
  }
  PlacedOperands(const PlacedOperands&) = delete;
  PlacedOperands& operator=(const PlacedOperands&) = delete;
  ~PlacedOperands() {
    std::ranges::destroy(values_);
    scratch_.release(mark_);
  }

  std::span<Value> values() const { return values_; }

 private:
  ScratchStack& scratch_;
  ScratchStack::Mark mark_;
  std::span<Value> values_;
};

}  // namespace

const View& Binder::input(size_t index) const { return index < inputs_.size() ? inputs_[index].view : omitted(); }

const View& Binder::output(size_t index) const { return index < outputs_.size() ? outputs_[index] : omitted(); }

View Binder::allocate(DataType type, const Shape& shape, const Axes& order) {
  return list_.add_buffer(type, shape, order, /*is_temporary=*/true, backend_.device());
}

View Binder::constant(const Tensor& tensor) { return list_.add_constant(tensor.to(backend_.device())); }

void Binder::offer_to_replace_in_pieces(size_t input, const View& target) {
  const View& source = inputs_[input].view;
  const auto buffer_of = [](const Input& each) { return each.view.address.buffer; };
  if (have_one_layout(source, target) && std::ranges::count(inputs_, source.address.buffer, buffer_of) == 1) {
    list_.buffers[target.address.buffer].replaces_in_pieces = source.address.buffer;
  }
}

View Binder::allocate_output(size_t index, const Axes& order) {
  if (output(index).exists()) outputs_[index] = allocate(outputs_[index].type, outputs_[index].shape, order);
  return output(index);
}

View Binder::allocate_result(size_t index, DataType type, const Shape& shape, const Axes& order) {
  View view = allocate(type, shape, order);
  if (output(index).exists()) set_output(index, view);
  return view;
}

View Binder::allocate_output_rows(const Axes& order) {
  const auto [whole, axis, start] = destination_;
  if (whole == nullptr || std::cmp_not_equal(axis, order.back())) return allocate_output(0, order);
  if (whole->address.buffer < 0) *whole = allocate(whole->type, whole->shape, order);
  if (!whole->lies_in(order)) return allocate_output(0, order);
  return outputs_[0] = whole->sliced(axis, start, output().shape[axis]);
}

void Binder::copy(const View& source, const View& target) {
  if (target.size() > 0 && source != target) backend_.copy(*this, source, target);
}

View Binder::in_order(const View& view, const Axes& order) {
  if (view.lies_in(order)) return view;
  for (const auto& [source, target] : std::views::reverse(list_.copies)) {
    // A copy is newer than its source. Stopping here keeps the binding of a long graph linear.
    if (target.address.buffer <= view.address.buffer) break;
    if (source == view && target.lies_in(order)) return target;
  }
  View target = allocate(view.type, view.shape, order);
  copy(view, target);
  list_.copies.emplace_back(view, target);
  return target;
}

View Binder::dense_along(const View& view, size_t axis) {
  return view.is_dense_along(axis) ? view : in_order(view, order_with_last(view.rank(), axis));
}

View Binder::reshaped(const View& view, const Shape& shape) {
  if (std::optional<View> same = view.reshaped(shape)) return *std::move(same);
  return {contiguous(view).address, view.type, shape, row_major_strides(shape)};
}

View Binder::converted(const View& view, DataType type) {
  if (!view.exists() || view.type == type) return view;
  View target = allocate(type, view.shape, order_like(view, view.shape));
  copy(view, target);
  return target;
}

View Binder::derived(const View& view, std::string_view purpose, FunctionRef<View()> make) {
  for (auto [each, end] = list_.derivations.equal_range(view.address.buffer); each != end; ++each) {
    if (each->second.source == view && each->second.purpose == purpose) return each->second.result;
  }
  return list_.derivations.insert({view.address.buffer, {view, purpose, make()}})->second.result;
}

View Binder::sent_to(Device device, const View& view) {
  const Axes order = order_like(view, view.shape);
  const View source = list_.device_of(view) == backend_.device() ? in_order(view, order) : view;
  View target = list_.add_buffer(view.type, view.shape, order, /*is_temporary=*/true, device);
  if (view.size() == 0) return target;
  const bool to_host = device.is_cpu();
  emit({.kernel = to_host ? "download" : "upload", .reads = {source}, .writes = {target}},
       [to_host, from = source.address, to = target.address, bytes = view.byte_size()](const Frame& frame) {
         frame.queue->copy(to_host ? Queue::Direction::kToHost : Queue::Direction::kToDevice, frame.at<std::byte>(to),
                           frame.at<std::byte>(from), bytes);
         if (to_host) frame.queue->synchronize();
       });
  list_.steps.back().device = to_host ? list_.device_of(view) : device;
  list_.steps.back().is_transfer = true;
  return target;
}

void Binder::add_step(const Work& work, std::function<void(const Frame&)> run, size_t closure_bytes) {
  Step& step = list_.steps.emplace_back();
  step.kernel = work.kernel;
  step.scratch_bytes = work.scratch_bytes;
  step.flops = work.flops;
  step.bytes = static_cast<double>(work.weight_bytes);
  step.origin = &operation_;
  step.device = backend_.device();
  step.run = std::move(run);
  step.closure_bytes = closure_bytes;
  // An operator that only moves elements, as Gather does, reads no more of a table than it writes.
  const bool picks = operation_.def && operation_.def->only_moves() && work.writes.size() == 1;
  const int64_t most_read = picks ? work.writes[0].size() : INT64_MAX;
  const auto note = [&](const std::vector<View>& views, int64_t most_elements, SmallVector<int>& buffers) {
    for (const View& view : views) {
      if (view.address.buffer < 0) continue;
      buffers.push_back(view.address.buffer);
      const int64_t elements = std::min(distinct_elements(view), most_elements);
      step.bytes += static_cast<double>(elements) * static_cast<double>(element_size(view.type));
    }
  };
  note(work.reads, most_read, step.reads);
  note(work.writes, INT64_MAX, step.writes);
  for (const int position : work.overwritable) {
    const View& view = work.reads[position];
    if (have_one_layout(view, work.writes[0]) && std::ranges::count(step.reads, view.address.buffer) == 1) {
      step.overwritable.push_back(view.address.buffer);
    }
  }
}

void Binder::emit_reference() {
  Work work{.kernel = "reference"};
  for (const Input& input : inputs_) work.reads.push_back(contiguous(input.view));
  for (size_t i = 0; i < outputs_.size(); ++i) work.writes.push_back(allocate_output(i));
  emit(work,
       [&operation = operation_, inputs = Operands(work.reads), outputs = Operands(work.writes)](const Frame& frame) {
         const PlacedOperands read(inputs, frame);
         const PlacedOperands written(outputs, frame);
         KernelContext::run_kernel(operation, read.values(), written.values(), frame.environment);
       });
}

}  // namespace ferrule
