#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/data_type.h"
#include "ferrule/device.h"
#include "ferrule/shape.h"

namespace ferrule {

class GradientSlot;

/// An n-dimensional array that owns or borrows its memory. A Tensor is a handle: copies share the elements.
class FERRULE_API Tensor {
 public:
  /// A handle to nothing, of type kUndefined.
  Tensor() = default;

  /// Owns new, uninitialized memory. Strings start empty.
  static Tensor empty(DataType type, Shape shape, Device device = {});
  /// Owns new memory in which every byte is zero.
  static Tensor zeros(DataType type, Shape shape);
  /// Owns a copy of `values`, which are in row-major order.
  template <class T>
  static Tensor of(Shape shape, std::initializer_list<T> values) {
    return copy_of(kDataTypeOf<T>, std::move(shape), values.begin(), values.size());
  }
  template <class Range>
  static Tensor of(Shape shape, const Range& values) {
    using T = std::remove_cvref_t<decltype(*std::data(values))>;
    return copy_of(kDataTypeOf<T>, std::move(shape), std::data(values), std::size(values));
  }
  static Tensor of(Shape shape, const std::vector<std::string>& values);
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }

  /// Uses the caller's memory, which must be aligned for the type. It must outlive every copy of the handle, unless
  /// `owner` keeps it alive. Empty `strides` mean row-major order.
  static Tensor borrow(DataType type, Shape shape, void* data, Strides strides = {},
                       std::shared_ptr<const void> owner = nullptr);
  template <class T>
  static Tensor borrow(Shape shape, T* data) {
    return borrow(kDataTypeOf<T>, std::move(shape), data);
  }
  /// The same for row-major memory on any device.
  static Tensor borrow_on(Device device, DataType type, Shape shape, void* data,
                          std::shared_ptr<const void> owner = nullptr);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  Device device() const { return device_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The size of one axis. Negative axes count from the end.
  int64_t dim(int64_t axis) const;
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * element_size(type_); }
  /// Whether the elements lie in row-major order without gaps.
  bool is_contiguous() const { return contiguous_; }

  /// The elements in row-major order. Throws unless the tensor is on the CPU, is contiguous and holds `T`.
  /// Strings are read as `std::string_view` and written with `set_string`.
  template <class T>
  std::span<const T> values() const {
    require_flat(kDataTypeOf<T>);
    return {static_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    require_flat(kDataTypeOf<T>);
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(size_)};
  }
  /// Stores a copy of `text` as element `index` of a string tensor that owns its memory.
  void set_string(int64_t index, std::string_view text);

  /// The address of the first element.
  const void* data() const { return data_; }
  void* mutable_data();
  /// Counts the times that owned memory was opened for writing, through any handle.
  uint64_t version() const;

  /// The same elements under another shape. Shares the memory if the tensor is contiguous.
  Tensor reshaped(Shape shape) const;
  /// This tensor if it is contiguous, and otherwise a copy that is.
  Tensor contiguous() const;
  /// A contiguous copy that owns its memory.
  Tensor clone() const;
  /// This tensor if it is on the device, and otherwise a contiguous copy that is. Strings stay on the CPU.
  Tensor to(Device device) const;

  /// The one element, of any numeric type and on any device.
  double item() const;
  /// Prints a line with the label, a number that identifies the memory, the shape and some of the values.
  void show(std::string_view label) const;
  void show_shape(std::string_view label) const;

  /// Whether the operations of ferrule/operations.h record what they make of this tensor.
  bool requires_grad() const;
  /// Copies of the handle that were made before the first call do not take part.
  Tensor& set_requires_grad(bool on = true);
  /// The sum of what `backward` has found for a tensor that is no operation's result. Of type kUndefined until then.
  Tensor grad() const;
  void set_grad(const Tensor& gradient) const;
  /// The same memory, without its history.
  Tensor detach() const;
  /// Adds to `grad` of the tensors that this one was computed from. It must have one element, or a gradient.
  /// The history is freed, unless `retain_graph` or `create_graph` is set. The second records the gradients' own.
  void backward() const { backward(Tensor()); }
  void backward(const Tensor& gradient, bool retain_graph = false, bool create_graph = false) const;
  /// `hook` is shown each gradient of this tensor, and returns another or `{}`. The result removes the hook.
  std::function<void()> register_hook(std::function<Tensor(const Tensor& gradient)> hook) const;

 private:
  friend struct TensorInternals;
  struct Storage;

  Tensor(DataType type, Shape shape);
  static Tensor copy_of(DataType type, Shape shape, const void* values, size_t count);
  void require_flat(DataType type) const;

  void* data_ = nullptr;
  std::shared_ptr<Storage> storage_;
  std::shared_ptr<GradientSlot> gradient_slot_;
  Shape shape_;
  Strides strides_;
  int64_t size_ = 0;
  Device device_;
  DataType type_ = DataType::kUndefined;
  bool contiguous_ = true;
};

/// The type, the shape and the values in nested rows, with the middle of long axes left out.
FERRULE_API std::string to_string(const Tensor& tensor);
FERRULE_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace ferrule
