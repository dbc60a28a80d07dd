// Tensors and values as text for people.
#include <ostream>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/printable.h"
#include "core/strided.h"
#include "ferrule/value.h"

namespace ferrule {
namespace {

constexpr int64_t kLargestShownWhole = 200;
constexpr int64_t kShownAtEachEnd = 3;

std::string element_text(const Tensor& tensor, int64_t offset) {
  const DataType type = tensor.type();
  const void* address = static_cast<const char*>(tensor.data()) + offset * static_cast<int64_t>(element_size(type));
  const auto as = [&]<class T>(T value) {
    convert(address, type, &value, kDataTypeOf<T>, 1);
    return value;
  };
  const auto complex_text = [](std::complex<double> z) { return format_text("{:.6g}{:+.6g}i", z.real(), z.imag()); };
  if (type == DataType::kString)
    return format_text("\"{}\"", printable(*static_cast<const std::string_view*>(address)));
  if (type == DataType::kComplex64) return complex_text(*static_cast<const std::complex<float>*>(address));
  if (type == DataType::kComplex128) return complex_text(*static_cast<const std::complex<double>*>(address));
  if (type == DataType::kBool) return as(false) ? "true" : "false";
  if (is_float(type)) return format_text("{:.6g}", as(0.0));
  return is_signed_integer(type) ? std::to_string(as(int64_t{0})) : std::to_string(as(uint64_t{0}));
}

void append_rows(std::string& text, const Tensor& tensor, int axis, int64_t offset) {
  if (axis == tensor.rank()) {
    text += element_text(tensor, offset);
    return;
  }
  const int64_t size = tensor.dim(axis);
  const bool shorten = tensor.size() > kLargestShownWhole && size > 2 * kShownAtEachEnd;
  const std::string separator = axis + 1 == tensor.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += separator;
    if (shorten && i == kShownAtEachEnd) {
      text += "..." + separator;
      i = size - kShownAtEachEnd;
    }
    append_rows(text, tensor, axis + 1, offset + i * tensor.strides()[axis]);
  }
  text += ']';
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (tensor.type() == DataType::kUndefined) return "undefined";
  std::string text = format_text("{}{}", tensor.type(), tensor.shape());
  if (!tensor.device().is_cpu()) text += format_text(" on {}", tensor.device().name());
  if (tensor.size() == 0) return text + " []";
  text += tensor.rank() > 1 ? '\n' : ' ';
  append_rows(text, tensor.to(Device()), 0, 0);
  return text;
}

std::string to_string(const Value& value) {
  if (value.is_none()) return "none";
  if (value.is_tensor()) return to_string(value.tensor());
  if (value.is_sequence()) {
    std::string text = format_text("sequence of {}", value.items().size());
    for (const Value& item : value.items()) text += "\n" + to_string(item);
    return text;
  }
  const Tensor& keys = value.map_keys();
  const Tensor& values = value.map_values();
  std::string text = "{";
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (i > 0) text += ", ";
    text += element_text(keys, i * keys.strides()[0]) + ": " + element_text(values, i * values.strides()[0]);
  }
  return text + "}";
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }
std::ostream& operator<<(std::ostream& out, const Value& value) { return out << to_string(value); }

}  // namespace ferrule
