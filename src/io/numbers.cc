#include "io/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/parse.h"
#include "core/tensor_internals.h"
#include "io/text.h"

namespace ferrule {
namespace {

template <class T>
T element_as(const Tensor& tensor, int64_t index) {
  T value{};
  convert(raw_elements<char>(tensor) + index * element_size(tensor.type()), tensor.type(), &value, kDataTypeOf<T>, 1);
  return value;
}

double as_double(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

// A double does not hold every 64-bit integer, and on some systems neither does a long double.
bool is_exactly(const Number& stored, const Number& given) {
  const auto equals = []<class A, class B>(A a, B b) {
    if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
      return std::cmp_equal(a, b);
    } else {
      // The largest integer of 64 bits rounds up to a double that is out of its range.
      return static_cast<double>(a) == static_cast<double>(b) && a != std::numeric_limits<A>::max();
    }
  };
  return std::visit(equals, stored, given);
}

std::string text_of(const Number& number) {
  return std::visit([](auto value) { return format_text("{}", value); }, number);
}

}  // namespace

std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (const auto value = parse_whole<int64_t>(text)) return *value;
  if (const auto value = parse_whole<uint64_t>(text)) return *value;
  if (const auto value = parse_whole<double>(text)) return *value;
  const std::string word = lowercase(text);
  if (word == "true" || word == "false") return int64_t{word == "true"};
  return std::nullopt;
}

void store_number(Tensor& tensor, int64_t index, const Number& number) {
  const DataType type = tensor.type();
  char* element = mutable_raw_elements<char>(tensor) + index * element_size(type);
  std::visit([&]<class T>(T value) { convert(&value, kDataTypeOf<T>, element, type, 1, {.saturate = false}); }, number);
  const bool fits = is_float(type)
                        ? std::isfinite(element_as<double>(tensor, index)) || !std::isfinite(as_double(number))
                        : is_exactly(load_number(tensor, index), number);
  if (!fits) fail(ErrorCode::kInvalidArgument, "{} is not a value of the type {}", text_of(number), type);
}

Number load_number(const Tensor& tensor, int64_t index) {
  if (tensor.type() == DataType::kUInt64) return element_as<uint64_t>(tensor, index);
  if (tensor.type() == DataType::kFloat64) return element_as<double>(tensor, index);
  if (!is_float(tensor.type())) return element_as<int64_t>(tensor, index);
  const auto value = element_as<float>(tensor, index);
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  return parse_whole<double>({digits.data(), end}).value_or(value);
}

std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.type() == DataType::kString) return std::string(tensor.values<std::string_view>()[index]);
  return text_of(load_number(tensor, index));
}

Tensor real_parts(const Tensor& tensor) {
  const Tensor flat = tensor.contiguous();
  const Tensor parts = as_real_parts(flat);
  return parts.type() == flat.type() ? flat : parts.clone();
}

Tensor with_type(const Tensor& tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  const auto is_real = [](DataType kind) { return is_float(kind) || is_integer(kind) || kind == DataType::kBool; };
  check(is_real(tensor.type()) && is_real(type), "expected {}, but the file holds {}", type, tensor.type());
  const Tensor source = tensor.contiguous();
  Tensor result = Tensor::empty(type, source.shape());
  for (int64_t i = 0; i < source.size(); ++i) {
    store_number(result, i, is_float(source.type()) ? element_as<double>(source, i) : load_number(source, i));
  }
  return result;
}

}  // namespace ferrule
