// How kernels find and read elements. All of this folder is compiled for the GPU, and for the host to be tested there.
//
// A kernel is a plain struct, which is also its arguments. It is called either for each of `count()` elements, by one
// thread, or for each of `rows()` rows, by all the threads of a block: see block.h.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "cuda/kernels/chain.h"
#include "ferrule/data_type.h"

namespace ferrule::cuda {

inline constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();

/// An index or a stride for each axis of a Walk.
using Steps = std::array<int64_t, kMaxAxes>;

/// The positions of a shape. The first axis moves fastest, so that neighbouring threads touch neighbouring memory.
struct Walk {
  int rank = 0;
  int64_t count = 1;
  Steps sizes{};

  // The loops have fixed bounds, so that they unroll and a position stays in registers.
  template <class Index>
  FERRULE_ON_ANY_DEVICE Steps position_as(Index index) const {
    Steps position{};
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis >= rank) continue;
      const Index rest = axis + 1 < rank ? index / static_cast<Index>(sizes[axis]) : 0;
      position[axis] = index - rest * static_cast<Index>(sizes[axis]);
      index = rest;
    }
    return position;
  }
  /// A GPU divides 32-bit numbers several times faster than 64-bit ones.
  FERRULE_ON_ANY_DEVICE Steps position(int64_t index) const {
    return count <= std::numeric_limits<int32_t>::max() ? position_as(static_cast<uint32_t>(index))
                                                        : position_as(index);
  }
  FERRULE_ON_ANY_DEVICE int64_t offset(const Steps& position, const Steps& steps) const {
    int64_t sum = 0;
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis < rank) sum += position[axis] * steps[axis];
    }
    return sum;
  }
};

FERRULE_ON_ANY_DEVICE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

FERRULE_ON_ANY_DEVICE float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

constexpr bool is_16_bit_float(DataType type) { return type == DataType::kFloat16 || type == DataType::kBFloat16; }

/// A float may be stored in 32 bits, or in either type of 16.
FERRULE_ON_ANY_DEVICE float load_float(const void* data, DataType type, int64_t offset) {
  if (type == DataType::kFloat32) return static_cast<const float*>(data)[offset];
  if (type == DataType::kFloat16) return static_cast<float>(static_cast<const Half*>(data)[offset]);
  return static_cast<float>(static_cast<const BFloat16*>(data)[offset]);
}

FERRULE_ON_ANY_DEVICE void store_float(void* data, DataType type, int64_t offset, float value) {
  if (type == DataType::kFloat32) return assign(static_cast<float*>(data)[offset], value);
  if (type == DataType::kFloat16) return assign(static_cast<Half*>(data)[offset], value);
  assign(static_cast<BFloat16*>(data)[offset], value);
}

/// The types that kernels compute with. Elements of other types are only moved.
constexpr bool is_computable(DataType type) {
  using enum DataType;
  return type == kFloat32 || type == kFloat16 || type == kBFloat16 || type == kFloat64 || type == kInt64 ||
         type == kInt32 || type == kInt8 || type == kUInt8 || type == kBool;
}

/// Rounds to a float whose last bit says whether that was inexact. Rounding that again to 16 bits gives what rounding
/// once would.
template <class T>
FERRULE_ON_ANY_DEVICE float rounded_to_odd(T value) {
  const auto exact = static_cast<double>(value);
  const auto nearest = static_cast<float>(exact);
  if (nearest == exact || is_nan(exact)) return nearest;
  const uint32_t toward_zero = bits_of(nearest) - (fabs(double{nearest}) > fabs(exact) ? 1 : 0);
  return float_of(toward_zero | 1);
}

/// As the reference kernels convert: a float saturates to 64 bits, with NaN as 0, and that wraps into fewer.
template <class T>
FERRULE_ON_ANY_DEVICE int64_t to_integer(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    using Limits = std::numeric_limits<int64_t>;
    if (is_nan(value)) return 0;
    if (value <= static_cast<T>(Limits::min())) return Limits::min();
    if (value >= static_cast<T>(Limits::max())) return Limits::max();
  }
  return static_cast<int64_t>(value);
}

struct Array {
  void* data = nullptr;  ///< Null if the operand is omitted.
  DataType type = DataType::kFloat32;
  Steps steps{};

  template <class T>
  FERRULE_ON_ANY_DEVICE T& at(int64_t offset) const {
    return static_cast<T*>(data)[offset];
  }

  /// These two are for floats, however they are stored.
  FERRULE_ON_ANY_DEVICE float real(int64_t offset) const { return load_float(data, type, offset); }
  FERRULE_ON_ANY_DEVICE void set_real(int64_t offset, float value) const { store_float(data, type, offset, value); }

  template <class T>
  FERRULE_ON_ANY_DEVICE T load(int64_t offset) const {
    switch (type) {
      case DataType::kFloat32:
      case DataType::kFloat16:
      case DataType::kBFloat16: return static_cast<T>(real(offset));
      case DataType::kFloat64: return static_cast<T>(at<double>(offset));
      case DataType::kInt64: return static_cast<T>(at<int64_t>(offset));
      case DataType::kInt32: return static_cast<T>(at<int32_t>(offset));
      case DataType::kInt8: return static_cast<T>(at<int8_t>(offset));
      case DataType::kBool: return static_cast<T>(at<uint8_t>(offset) != 0);
      default: return static_cast<T>(at<uint8_t>(offset));
    }
  }

  template <class T>
  FERRULE_ON_ANY_DEVICE void store(int64_t offset, T value) const {
    switch (type) {
      case DataType::kFloat32: at<float>(offset) = static_cast<float>(value); break;
      case DataType::kFloat16:
      case DataType::kBFloat16: set_real(offset, rounded_to_odd(value)); break;
      case DataType::kFloat64: at<double>(offset) = static_cast<double>(value); break;
      case DataType::kInt64: at<int64_t>(offset) = to_integer(value); break;
      case DataType::kInt32: at<int32_t>(offset) = static_cast<int32_t>(to_integer(value)); break;
      case DataType::kInt8: at<int8_t>(offset) = static_cast<int8_t>(to_integer(value)); break;
      case DataType::kBool: at<uint8_t>(offset) = value != 0; break;
      default: at<uint8_t>(offset) = static_cast<uint8_t>(to_integer(value));
    }
  }
};

/// Copies one element of 1, 2, 4 or 8 bytes.
FERRULE_ON_ANY_DEVICE void move_element(int size, const Array& source, int64_t from, const Array& target, int64_t to) {
  switch (size) {
    case 1: target.at<uint8_t>(to) = source.at<uint8_t>(from); break;
    case 2: target.at<uint16_t>(to) = source.at<uint16_t>(from); break;
    case 4: target.at<uint32_t>(to) = source.at<uint32_t>(from); break;
    default: target.at<uint64_t>(to) = source.at<uint64_t>(from);
  }
}

/// An array under two walks: one from line to line, which takes `steps`, and one along each line.
struct Lines : Array {
  Steps along{};
};

/// Two walks that make up a shape between them.
struct LineWalk {
  Walk apart;
  Walk along;

  FERRULE_ON_ANY_DEVICE int64_t start(const Lines& lines, const Steps& line) const {
    return apart.offset(line, lines.steps);
  }
  FERRULE_ON_ANY_DEVICE int64_t place(const Lines& lines, int64_t index) const {
    return along.rank <= 1 ? index * lines.along[0] : along.offset(along.position(index), lines.along);
  }
};

/// A kernel that meets a bad index raises this flag, which its stream gives it and reports when it is waited for.
struct Fault {
  int* flag = nullptr;

  FERRULE_ON_ANY_DEVICE void raise() const { *flag = 1; }
  /// Counts a negative index from the end.
  FERRULE_ON_ANY_DEVICE bool admits(int64_t& index, int64_t size) const {
    if (index < 0) index += size;
    if (index >= 0 && index < size) return true;
    raise();
    return false;
  }
};

}  // namespace ferrule::cuda
