#pragma once

#include <cstdint>

#include "core/check.h"
#include "ferrule/data_type.h"

namespace ferrule {

/// The type that ONNX numbers `code`. Throws if there is none.
DataType data_type_from_code(int64_t code);

/// The bits of one element that carry its value: 4 for int4, although it takes a byte in memory.
int bit_width(DataType type);
/// Real floating-point types of any width.
bool is_float(DataType type);
/// Floating-point types of fewer than 32 bits, which C++ has no arithmetic for.
bool is_narrow_float(DataType type);
/// Signed and unsigned integers of any width, without bool.
bool is_integer(DataType type);
bool is_signed_integer(DataType type);

template <class... T>
struct Types {};

using FloatTypes = Types<float, double>;
using IntegerTypes = Types<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using NumberTypes = Types<float, double, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;

/// Calls `body.operator()<T>()` for the listed `T` that `type` stands for. Throws if it is not listed.
///
///     dispatch(FloatTypes{}, x.type(), [&]<class T> { ... x.values<T>() ... });
template <class... T, class Body>
void dispatch(Types<T...> /*allowed*/, DataType type, Body&& body) {
  const bool found = ((type == kDataTypeOf<T> && (body.template operator()<T>(), true)) || ...);
  check(found, "the type {} is not allowed here", type);
}

/// An element as opaque bytes, so that code which only moves elements is compiled once for each size.
template <size_t kSize>
struct Bytes {
  unsigned char bytes[kSize];
};

/// Calls `body.operator()<Bytes<size>>()`.
template <class Body>
void dispatch_by_size(size_t size, Body&& body) {
  switch (size) {
    case 1: return body.template operator()<Bytes<1>>();
    case 2: return body.template operator()<Bytes<2>>();
    case 4: return body.template operator()<Bytes<4>>();
    case 8: return body.template operator()<Bytes<8>>();
    case 16: return body.template operator()<Bytes<16>>();
    default: fail(ErrorCode::kInternal, "no element type takes {} bytes", size);
  }
}

}  // namespace ferrule
