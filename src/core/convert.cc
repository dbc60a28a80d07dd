#include "core/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/data_type.h"

// A conversion goes through one of three wide types that holds the source exactly. So the code grows with the
// number of types rather than with its square, and each value is rounded once.
namespace ferrule {
namespace {

bool is_sub_byte_integer(DataType type) { return is_integer(type) && bit_width(type) < 8; }

template <class Wide>
void widen(const void* source, DataType type, Wide* wide, int64_t count) {
  const auto* bytes = static_cast<const uint8_t*>(source);
  if (is_narrow_float(type)) {
    const bool two_bytes = element_size(type) == 2;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t bits = two_bytes ? static_cast<const uint16_t*>(source)[i] : bytes[i];
      wide[i] = static_cast<Wide>(decode_narrow_float(bits, type));
    }
  } else if (is_sub_byte_integer(type)) {
    const int mask = (1 << bit_width(type)) - 1;
    const int sign = is_signed_integer(type) ? 1 << (bit_width(type) - 1) : 0;
    for (int64_t i = 0; i < count; ++i) wide[i] = static_cast<Wide>(((bytes[i] & mask) ^ sign) - sign);
  } else if (type == DataType::kBool) {
    for (int64_t i = 0; i < count; ++i) wide[i] = bytes[i] != 0 ? 1 : 0;
  } else {
    dispatch(NumberTypes{}, type, [&]<class T> { std::copy_n(static_cast<const T*>(source), count, wide); });
  }
}

template <class T, class Wide>
T narrow_one(Wide value) {
  if constexpr (std::is_floating_point_v<Wide> && std::is_integral_v<T>) {
    if (std::abs(value) < 0x1p63) return static_cast<T>(static_cast<int64_t>(value));
    if (std::isnan(value)) return 0;
    if (std::is_same_v<T, uint64_t> && value >= 0x1p63) return value < 0x1p64 ? static_cast<T>(value) : ~T{0};
    return static_cast<T>(value > 0 ? INT64_MAX : INT64_MIN);
  } else {
    return static_cast<T>(value);
  }
}

template <class Wide>
void narrow(const Wide* wide, void* target, DataType type, int64_t count, Rounding rounding) {
  auto* bytes = static_cast<uint8_t*>(target);
  if (is_narrow_float(type)) {
    const bool two_bytes = element_size(type) == 2;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t bits = encode_narrow_float(static_cast<double>(wide[i]), type, rounding);
      if (two_bytes) {
        static_cast<uint16_t*>(target)[i] = bits;
      } else {
        bytes[i] = static_cast<uint8_t>(bits);
      }
    }
  } else if (is_sub_byte_integer(type)) {
    const int mask = (1 << bit_width(type)) - 1;
    for (int64_t i = 0; i < count; ++i) bytes[i] = narrow_one<uint8_t>(wide[i]) & mask;
  } else if (type == DataType::kBool) {
    for (int64_t i = 0; i < count; ++i) bytes[i] = wide[i] != 0 ? 1 : 0;
  } else {
    dispatch(NumberTypes{}, type,
             [&]<class T> { std::transform(wide, wide + count, static_cast<T*>(target), narrow_one<T, Wide>); });
  }
}

template <class Wide>
void convert_through(const char* source, DataType from, char* target, DataType to, int64_t count, Rounding rounding) {
  constexpr int64_t kChunk = 256;
  std::array<Wide, kChunk> wide;
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t length = std::min(kChunk, count - done);
    widen(source + done * element_size(from), from, wide.data(), length);
    narrow(wide.data(), target + done * element_size(to), to, length, rounding);
  }
}

// The pairs of these are common enough for loops of their own.
using CommonTypes = Types<float, double, int32_t, int64_t>;

bool is_common(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kFloat64 || type == DataType::kInt32 ||
         type == DataType::kInt64;
}

template <class From, class To>
void convert_directly(const From* source, To* target, int64_t count) {
  if constexpr (std::is_same_v<From, int64_t>) {  // The baseline has no vectors for these.
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) target[i] = narrow_one<To>(source[i]);
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) target[i] = narrow_one<To>(source[i]);
  }
}

// The weights of whole models take this way, so it does not go through double.
void widen_16_bits(const uint16_t* source, DataType type, float* target, int64_t count) {
  if (type == DataType::kBFloat16) {
    std::transform(source, source + count, target, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    return;
  }
  std::transform(source, source + count, target, [](uint32_t bits) {
    constexpr uint32_t kLeastNormal = 0x0400;
    constexpr uint32_t kInfinity = 0x7C00;
    constexpr uint32_t kRebias = (127 - 15) << 23;
    const uint32_t magnitude = bits & 0x7FFF;
    const uint32_t normal = (magnitude << 13) + (magnitude < kInfinity ? kRebias : 2 * kRebias);
    const auto denormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < kLeastNormal ? denormal : normal) | (bits & 0x8000) << 16);
  });
}

template <class T>
T only_element(const Tensor& tensor) {
  check(tensor.size() == 1, "expected a single value, but the tensor has shape {}", tensor.shape());
  T value{};
  convert(tensor.data(), tensor.type(), &value, kDataTypeOf<T>, 1);
  return value;
}

}  // namespace

void convert(const void* source, DataType from, void* target, DataType to, int64_t count, Rounding rounding) {
  if (count == 0) return;
  const auto* in = static_cast<const char*>(source);
  auto* out = static_cast<char*>(target);
  if (from == to) {
    std::memcpy(out, in, count * element_size(from));
  } else if ((from == DataType::kFloat16 || from == DataType::kBFloat16) && to == DataType::kFloat32) {
    widen_16_bits(static_cast<const uint16_t*>(source), from, static_cast<float*>(target), count);
  } else if (is_common(from) && is_common(to)) {
    dispatch(CommonTypes{}, from, [&]<class From> {
      dispatch(CommonTypes{}, to,
               [&]<class To> { convert_directly(static_cast<const From*>(source), static_cast<To*>(target), count); });
    });
  } else if (is_float(from)) {
    convert_through<double>(in, from, out, to, count, rounding);
  } else if (from == DataType::kUInt64) {
    convert_through<uint64_t>(in, from, out, to, count, rounding);
  } else {
    convert_through<int64_t>(in, from, out, to, count, rounding);
  }
}

Tensor converted(const Tensor& tensor, DataType type, Rounding rounding) {
  Tensor source = tensor.contiguous();
  if (source.type() == type) return source;
  Tensor result = Tensor::empty(type, source.shape());
  convert(source.data(), source.type(), result.mutable_data(), type, source.size(), rounding);
  return result;
}

Tensor as_real_parts(const Tensor& tensor) {
  if (tensor.type() != DataType::kComplex64 && tensor.type() != DataType::kComplex128) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  const DataType type = tensor.type() == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
  return Tensor::borrow(type, shape, const_cast<void*>(tensor.data()));
}

SmallVector<int64_t> to_ints(const Tensor& tensor) {
  check(is_integer(tensor.type()), "expected a tensor of integers, but it holds {}", tensor.type());
  SmallVector<int64_t> values(static_cast<size_t>(tensor.size()));
  convert(tensor.contiguous().data(), tensor.type(), values.data(), DataType::kInt64, tensor.size());
  return values;
}

int64_t to_int(const Tensor& tensor) { return only_element<int64_t>(tensor); }
double to_double(const Tensor& tensor) { return only_element<double>(tensor); }

}  // namespace ferrule
