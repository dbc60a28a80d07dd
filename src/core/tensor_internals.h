#pragma once

#include "core/buffer.h"
#include "ferrule/tensor.h"

namespace ferrule {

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
