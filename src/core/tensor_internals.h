#pragma once

#include "core/buffer.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// What autograd keeps with a tensor.
class GradientSlot {
 public:
  virtual ~GradientSlot() = default;

  /// Notes that `copy` has the elements of this slot's tensor, under any shape and on any device.
  virtual void record_copy(const Tensor& source, Tensor& copy) const = 0;
};

/// What the library, but not its users, may do to a Tensor.
struct TensorInternals {
  /// Takes over `buffer` as the memory of a row-major tensor.
  static Tensor adopt(DataType type, Shape shape, Buffer buffer);
  /// A borrowed tensor whose elements must not be touched.
  static Tensor without_elements(DataType type, Shape shape);
  /// Points a borrowed tensor at other memory of the same layout.
  static void repoint(Tensor& tensor, void* data) { tensor.data_ = data; }
  /// Strings are views, so they move like any other 16 bytes. This then copies the text that they point at.
  static void own_strings(Tensor& tensor);
  /// Whether no other handle, and no borrower, can reach the memory.
  static bool is_sole_owner(const Tensor& tensor);
  static bool share_storage(const Tensor& a, const Tensor& b) { return a.storage_ == b.storage_; }
  /// Whether nothing keeps the memory alive for the tensor.
  static bool is_borrowed(const Tensor& tensor) { return tensor.storage_ == nullptr && tensor.size() > 0; }
  /// The same memory under other strides, from `offset` bytes on.
  static Tensor view(const Tensor& tensor, Shape shape, Strides strides, int64_t offset = 0);

  static const std::shared_ptr<GradientSlot>& gradient_slot(const Tensor& tensor) { return tensor.gradient_slot_; }
  static std::shared_ptr<GradientSlot>& gradient_slot(Tensor& tensor) { return tensor.gradient_slot_; }
};

/// The elements of a contiguous tensor of any type, as `Bytes<element size>`.
template <class T>
const T* raw_elements(const Tensor& tensor) {
  return static_cast<const T*>(tensor.data());
}
template <class T>
T* mutable_raw_elements(Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data());
}

}  // namespace ferrule
