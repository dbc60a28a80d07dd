#include "io/npy.h"

#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "core/tensor_internals.h"
#include "io/little_endian.h"
#include "io/text.h"
#include "io/zip.h"

namespace ferrule {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";

struct NumpyType {
  std::string_view code;
  DataType type;
};

constexpr auto kNumpyTypes = std::to_array<NumpyType>({
    {"b1", DataType::kBool},
    {"i1", DataType::kInt8},
    {"i2", DataType::kInt16},
    {"i4", DataType::kInt32},
    {"i8", DataType::kInt64},
    {"u1", DataType::kUInt8},
    {"u2", DataType::kUInt16},
    {"u4", DataType::kUInt32},
    {"u8", DataType::kUInt64},
    {"f2", DataType::kFloat16},
    {"f4", DataType::kFloat32},
    {"f8", DataType::kFloat64},
    {"c8", DataType::kComplex64},
    {"c16", DataType::kComplex128},
});

struct Header {
  char byte_order = '<';
  char kind = 0;
  int64_t width = 0;  ///< In bytes, or for Unicode strings in characters.
  bool is_column_major = false;
  Shape shape;
};

// The header is a Python dictionary, as in {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
Header parse_header(const std::string& text) {
  check(!RE2::PartialMatch(text, R"('descr':\s*'\|O)"),
        "it holds pickled Python objects; save an array of numbers, or of strings with dtype=str");
  Header header;
  std::string order;
  std::string sizes;
  check(RE2::PartialMatch(text, R"('descr':\s*'([<>|=])(\w)(\d+)')", &header.byte_order, &header.kind, &header.width) &&
            RE2::PartialMatch(text, R"('fortran_order':\s*(True|False))", &order) &&
            RE2::PartialMatch(text, R"('shape':\s*\(((?:\d{1,18}L?\b,?\s*)*)\))", &sizes),
        "its header does not describe a plain array");
  header.is_column_major = order == "True";
  re2::StringPiece rest(sizes);
  for (int64_t size = 0; RE2::FindAndConsume(&rest, R"((\d+))", &size);) header.shape.push_back(size);
  return header;
}

Tensor read_strings(const Header& header, std::string_view data) {
  Tensor tensor = Tensor::empty(DataType::kString, header.shape);
  LittleEndianReader reader(data);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    std::string text(header.kind == 'S' ? reader.take(header.width) : "");
    for (int64_t k = 0; header.kind == 'U' && k < header.width; ++k) append_utf8(text, reader.number(4));
    text.erase(text.find_last_not_of('\0') + 1);
    tensor.set_string(i, text);
  }
  return tensor;
}

Tensor read_numbers(const Header& header, std::string_view data) {
  const std::string code = header.kind + std::to_string(header.width);
  const auto* const known = std::ranges::find(kNumpyTypes, code, &NumpyType::code);
  check(known != kNumpyTypes.end(), "ONNX has no element type for NumPy's '{}'", code);
  const bool is_bool = known->type == DataType::kBool;
  Tensor tensor = Tensor::empty(is_bool ? DataType::kUInt8 : known->type, header.shape);
  std::ranges::copy(data, mutable_raw_elements<char>(tensor));
  return converted(tensor, known->type);
}

Tensor with_axes_reversed(Tensor tensor) {
  const auto reversed = [](Shape sizes) {
    std::ranges::reverse(sizes);
    return sizes;
  };
  return Tensor::borrow(tensor.type(), reversed(tensor.shape()), tensor.mutable_data(), reversed(tensor.strides()))
      .clone();
}

std::string with_header(std::string_view code, const Shape& shape, std::string_view data) {
  constexpr int64_t kPreambleBytes = 10;
  std::string header = format_text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code,
                                   join(shape, ", "), shape.size() == 1 ? "," : "");
  header.resize(round_up(kPreambleBytes + std::ssize(header) + 1, 64) - kPreambleBytes, ' ');
  header.back() = '\n';
  return (std::string(kMagic) + little_endian(1, 2) + little_endian(header.size(), 2) + header).append(data);
}

std::string format_strings(const Tensor& tensor) {
  std::vector<std::string> wide;
  size_t width = sizeof(char32_t);
  for (std::string_view text : tensor.values<std::string_view>()) {
    std::string& characters = wide.emplace_back();
    while (!text.empty()) {
      utf8proc_int32_t character = 0;
      const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
      check(length > 0, "a string is not UTF-8, so NumPy's format cannot hold it; write a .pb file");
      characters += little_endian(character, sizeof(char32_t));
      text.remove_prefix(length);
    }
    width = std::max(width, characters.size());
  }
  std::string data;
  for (const std::string& characters : wide) data.append(characters).append(width - characters.size(), '\0');
  return with_header(format_text("U{}", width / sizeof(char32_t)), tensor.shape(), data);
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  check(bytes.starts_with(kMagic), "it is not in NumPy's .npy format");
  LittleEndianReader reader(bytes, kMagic.size());
  const bool is_version_1 = reader.take(2)[0] == 1;
  Header header = parse_header(std::string(reader.take(reader.number(is_version_1 ? 2 : 4))));
  check(header.width > 0, "its elements have no size");
  const int64_t width = checked_multiply(header.width, header.kind == 'U' ? 4 : 1);
  std::string data(reader.take(checked_multiply(element_count(header.shape), width)));
  if (header.byte_order == '>' && header.kind != 'S') {
    const int64_t word = header.kind == 'U' ? 4 : ceil_div(width, header.kind == 'c' ? 2 : 1);
    for (auto first = data.begin(); data.end() - first >= word; first += word) std::reverse(first, first + word);
  }
  if (header.is_column_major) std::ranges::reverse(header.shape);
  Tensor tensor = header.kind == 'U' || header.kind == 'S' ? read_strings(header, data) : read_numbers(header, data);
  return header.is_column_major ? with_axes_reversed(tensor) : tensor;
}

NamedTensors parse_npz(std::string_view bytes) {
  NamedTensors tensors;
  for (auto& [name, content] : parse_zip(bytes)) {
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    try {
      tensors.emplace_back(name, parse_npy(content));
    } catch (...) {
      rethrow_with_context(format_text("array '{}'", name));
    }
  }
  return tensors;
}

std::string format_npy(const Tensor& tensor) {
  const DataType type = tensor.type();
  if (type == DataType::kString) return format_strings(tensor.contiguous());
  const auto* const known = std::ranges::find(kNumpyTypes, type, &NumpyType::type);
  if (known == kNumpyTypes.end()) {
    const DataType whole_byte = is_signed_integer(type) ? DataType::kInt8 : DataType::kUInt8;
    return format_npy(converted(tensor, is_float(type) ? DataType::kFloat32 : whole_byte));
  }
  const Tensor flat = tensor.contiguous();
  return with_header(known->code, flat.shape(), {raw_elements<char>(flat), flat.byte_size()});
}

std::string format_npz(const NamedTensors& tensors) {
  std::vector<ZipMember> members;
  members.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) members.push_back({name + std::string(kSuffix), format_npy(tensor)});
  return format_zip(members);
}

}  // namespace ferrule
