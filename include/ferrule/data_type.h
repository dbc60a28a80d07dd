#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ferrule/export.h"

namespace ferrule {

/// Element types, numbered as in ONNX. In memory, types narrower than a byte take one byte an element, in its low bits.
enum class DataType : uint8_t {
  kUndefined = 0,
  kFloat32,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kInt32,
  kInt64,
  kString,
  kBool,
  kFloat16,
  kFloat64,
  kUInt32,
  kUInt64,
  kComplex64,
  kComplex128,
  kBFloat16,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kUInt4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUInt2,
  kInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

/// The bytes that one element takes in a Tensor.
FERRULE_API size_t element_size(DataType type);

/// The name that ONNX uses: "float", "int64", "float16" and so on.
FERRULE_API std::string_view to_string(DataType type);

/// The DataType of a C++ type, or kUndefined.
template <class T>
inline constexpr DataType kDataTypeOf = DataType::kUndefined;

// clang-format off
template <> inline constexpr DataType kDataTypeOf<float> = DataType::kFloat32;
template <> inline constexpr DataType kDataTypeOf<double> = DataType::kFloat64;
template <> inline constexpr DataType kDataTypeOf<int8_t> = DataType::kInt8;
template <> inline constexpr DataType kDataTypeOf<int16_t> = DataType::kInt16;
template <> inline constexpr DataType kDataTypeOf<int32_t> = DataType::kInt32;
template <> inline constexpr DataType kDataTypeOf<int64_t> = DataType::kInt64;
template <> inline constexpr DataType kDataTypeOf<uint8_t> = DataType::kUInt8;
template <> inline constexpr DataType kDataTypeOf<uint16_t> = DataType::kUInt16;
template <> inline constexpr DataType kDataTypeOf<uint32_t> = DataType::kUInt32;
template <> inline constexpr DataType kDataTypeOf<uint64_t> = DataType::kUInt64;
template <> inline constexpr DataType kDataTypeOf<bool> = DataType::kBool;
template <> inline constexpr DataType kDataTypeOf<std::string_view> = DataType::kString;
template <> inline constexpr DataType kDataTypeOf<std::complex<float>> = DataType::kComplex64;
template <> inline constexpr DataType kDataTypeOf<std::complex<double>> = DataType::kComplex128;
// clang-format on

}  // namespace ferrule
