#include "core/data_type.h"

#include <array>

namespace ferrule {
namespace {

enum class Family : uint8_t { kOther, kFloat, kSigned, kUnsigned };

struct Traits {
  std::string_view name;
  int bits;
  Family family;
};

constexpr int kStringBits = 8 * sizeof(std::string_view);

// In the order of the enumeration.
constexpr auto kTraits = std::to_array<Traits>({
    {"undefined", 0, Family::kOther},      {"float", 32, Family::kFloat},     {"uint8", 8, Family::kUnsigned},
    {"int8", 8, Family::kSigned},          {"uint16", 16, Family::kUnsigned}, {"int16", 16, Family::kSigned},
    {"int32", 32, Family::kSigned},        {"int64", 64, Family::kSigned},    {"string", kStringBits, Family::kOther},
    {"bool", 8, Family::kOther},           {"float16", 16, Family::kFloat},   {"double", 64, Family::kFloat},
    {"uint32", 32, Family::kUnsigned},     {"uint64", 64, Family::kUnsigned}, {"complex64", 64, Family::kOther},
    {"complex128", 128, Family::kOther},   {"bfloat16", 16, Family::kFloat},  {"float8e4m3fn", 8, Family::kFloat},
    {"float8e4m3fnuz", 8, Family::kFloat}, {"float8e5m2", 8, Family::kFloat}, {"float8e5m2fnuz", 8, Family::kFloat},
    {"uint4", 4, Family::kUnsigned},       {"int4", 4, Family::kSigned},      {"float4e2m1", 4, Family::kFloat},
    {"float8e8m0", 8, Family::kFloat},     {"uint2", 2, Family::kUnsigned},   {"int2", 2, Family::kSigned},
    {"float6e2m3", 6, Family::kFloat},     {"float6e3m2", 6, Family::kFloat},
});

const Traits& traits(DataType type) {
  const auto index = static_cast<size_t>(type);
  return kTraits[index < kTraits.size() ? index : 0];
}

}  // namespace

DataType data_type_from_code(int64_t code) {
  check(code > 0 && code < std::ssize(kTraits), "{} is not the number of an ONNX element type", code);
  return static_cast<DataType>(code);
}

size_t element_size(DataType type) { return static_cast<size_t>(traits(type).bits + 7) / 8; }
std::string_view to_string(DataType type) { return traits(type).name; }
int bit_width(DataType type) { return traits(type).bits; }
bool is_float(DataType type) { return traits(type).family == Family::kFloat; }
bool is_narrow_float(DataType type) { return is_float(type) && bit_width(type) < 32; }
bool is_signed_integer(DataType type) { return traits(type).family == Family::kSigned; }
bool is_integer(DataType type) { return is_signed_integer(type) || traits(type).family == Family::kUnsigned; }

}  // namespace ferrule
