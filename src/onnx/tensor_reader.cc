#include "onnx/tensor_reader.h"

#include <cstring>

#include "core/bit_stream.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/limits.h"
#include "core/parse.h"
#include "core/tensor_internals.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

struct TensorProto {
  Encoded message;
  std::string_view name{};
  int64_t type_code = 0;
  Shape shape{};
  std::optional<std::string_view> raw_data{};
  std::vector<Encoded> external_data{};
  bool is_external = false;
};

TensorProto parse_tensor(Encoded message) {
  TensorProto tensor{message};
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case TensorField::kName: tensor.name = field.bytes(); break;
      case TensorField::kDataType: tensor.type_code = field.integer(); break;
      case TensorField::kDims: field.for_each_integer([&](int64_t size) { tensor.shape.push_back(size); }); break;
      case TensorField::kRawData: tensor.raw_data = field.bytes(); break;
      case TensorField::kExternalData: tensor.external_data.push_back(field.bytes()); break;
      case TensorField::kDataLocation: tensor.is_external = field.integer() == kExternalLocation; break;
      case TensorField::kSegment: fail(ErrorCode::kUnsupported, "tensors that are stored in segments cannot be read");
      default: break;
    }
  }
  return tensor;
}

// The field that holds the elements when they are not raw bytes.
uint64_t typed_field(DataType type) {
  switch (type) {
    case DataType::kFloat32:
    case DataType::kComplex64: return TensorField::kFloatData;
    case DataType::kFloat64:
    case DataType::kComplex128: return TensorField::kDoubleData;
    case DataType::kInt64: return TensorField::kInt64Data;
    case DataType::kUInt32:
    case DataType::kUInt64: return TensorField::kUInt64Data;
    default: return TensorField::kInt32Data;
  }
}

void require_size(const TensorProto& tensor, DataType type, uint64_t actual, uint64_t expected) {
  require(actual == expected, "{}{} needs {} bytes of data, but has {}", type, tensor.shape, expected, actual);
}

// Gives the elements of a typed field in the form that raw data would have.
Extent typed_data(const TensorProto& tensor, DataType type, uint64_t size, const ByteSource& source) {
  const uint64_t number = typed_field(type);
  std::string bytes;
  for (Fields field(tensor.message); field.next();) {
    if (field.number() != number) continue;
    if (number == TensorField::kFloatData || number == TensorField::kDoubleData) {
      const std::string_view entries =
          field.fixed_width_entries(number == TensorField::kFloatData ? sizeof(float) : sizeof(double));
      if (bytes.empty() && entries.size() == size) return source.extent_of(entries);
      bytes += entries;
    } else {
      const size_t width = element_size(type);
      field.for_each_integer([&](int64_t entry) { bytes.append(reinterpret_cast<const char*>(&entry), width); });
    }
  }
  // An entry holds a byte of packed elements, unless they straddle bytes.
  if (bit_width(type) == 6) bytes = bit_packed(bytes, 6);
  require_size(tensor, type, bytes.size(), size);
  const auto copy = std::make_shared<std::string>(std::move(bytes));
  return Extent::of({*copy, copy});
}

uint64_t parse_byte_count(std::string_view key, std::string_view text) {
  const std::optional<uint64_t> count = parse_whole<uint64_t>(text);
  require(count.has_value(), "the {} of its external data is '{}'", key, text);
  return *count;
}

Extent external_data(const TensorProto& tensor, DataType type, uint64_t size, ByteSource& source) {
  std::string_view location;
  uint64_t offset = 0;
  for (const Encoded entry : tensor.external_data) {
    const auto [key, value] = parse_entry(entry);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_byte_count(key, value);
    if (key == "length") require_size(tensor, type, parse_byte_count(key, value), size);
  }
  return source.external(location, offset, size);
}

Extent packed_data(const TensorProto& tensor, DataType type, ByteSource& source) {
  const uint64_t size = packed_size(type, element_count(tensor.shape));
  if (tensor.is_external) return external_data(tensor, type, size, source);
  if (!tensor.raw_data || tensor.raw_data->empty()) return typed_data(tensor, type, size, source);
  require_size(tensor, type, tensor.raw_data->size(), size);
  return source.extent_of(*tensor.raw_data);
}

// Spreads elements of a few bits out to a byte each. Within a byte, the first element has the lowest bits.
Constant::Reader unpacking(Constant::Reader packed, size_t bits) {
  return [packed = std::move(packed), bits](size_t offset, std::span<std::byte> target) {
    if (target.empty()) return;
    const size_t first_byte = offset * bits / 8;
    std::vector<uint8_t> bytes(((offset + target.size()) * bits - 1) / 8 - first_byte + 1);
    packed(first_byte, std::as_writable_bytes(std::span(bytes)));
    for (size_t i = 0; i < target.size(); ++i)
      target[i] = static_cast<std::byte>(read_bits(bytes.data(), (offset + i) * bits - 8 * first_byte, bits));
  };
}

// C++ allows a bool to hold only 0 or 1.
Constant::Reader normalizing_bools(Constant::Reader raw) {
  return [raw = std::move(raw)](size_t offset, std::span<std::byte> target) {
    raw(offset, target);
    for (std::byte& element : target) element = static_cast<std::byte>(element != std::byte{0});
  };
}

ConstantPtr read_strings(const TensorProto& tensor) {
  std::vector<std::string_view> strings;
  for (Fields field(tensor.message); field.next();) {
    if (field.number() == TensorField::kStringData) strings.push_back(field.bytes());
  }
  return Constant::of(Tensor::of(tensor.shape, strings));
}

// Indices are either positions in row-major order, [count], or coordinates, [count, rank].
std::vector<int64_t> flat_positions(const Tensor& indices, int64_t count, const Shape& shape) {
  const bool is_flat = indices.shape() == Shape{count};
  require(is_flat || indices.shape() == Shape{count, std::ssize(shape)},
          "indices of shape {} do not fit {} values in the shape {}", indices.shape(), count, shape);
  const Shape bounds = is_flat ? Shape{element_count(shape)} : shape;
  const SmallVector<int64_t> coordinates = to_ints(indices);
  std::vector<int64_t> positions(count);
  const int64_t* next = coordinates.data();
  for (int64_t& position : positions) {
    for (const int64_t bound : bounds) {
      require(*next >= 0 && *next < bound, "the index {} is out of range for the shape {}", *next, shape);
      position = position * bound + *next++;
    }
  }
  return positions;
}

ConstantPtr densified(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const size_t width = element_size(values.type());
  checked_multiply(element_count(shape), static_cast<int64_t>(width));
  auto scatter = [=, positions = flat_positions(indices, values.size(), shape)] {
    Tensor dense = Tensor::zeros(values.type(), shape);
    auto* target = mutable_raw_elements<char>(dense);
    for (size_t i = 0; i < positions.size(); ++i) {
      std::memcpy(target + positions[i] * width, raw_elements<char>(values) + i * width, width);
    }
    TensorInternals::own_strings(dense);
    return dense;
  };
  if (values.type() == DataType::kString) return Constant::of(scatter());
  return Constant::computed(values.type(), shape, std::move(scatter));
}

ConstantPtr replacement(const Tensor& given, DataType type, const Shape& shape) {
  check(given.type() == type && given.shape() == shape, "it is {}{}, but the options give {}{} in its place", type,
        shape, given.type(), given.shape());
  return Constant::of(given.to(Device()).clone());
}

}  // namespace

int64_t packed_size(DataType type, int64_t count) {
  return checked_add(checked_multiply(count, bit_width(type)), 7) / 8;
}

NamedConstant read_tensor(Encoded message, ByteSource& source, const TensorsByName* replacements) {
  const TensorProto tensor = parse_tensor(message);
  try {
    const DataType type = data_type_from_code(tensor.type_code);
    if (replacements && replacements->contains(tensor.name))
      return {tensor.name, replacement(replacements->find(tensor.name)->second, type, tensor.shape)};
    if (type == DataType::kString) return {tensor.name, read_strings(tensor)};
    Extent data = packed_data(tensor, type, source);
    if (bit_width(type) < 8) data = {unpacking(std::move(data.reader), bit_width(type))};
    if (type == DataType::kBool) data = {normalizing_bools(std::move(data.reader))};
    return {tensor.name, Constant::stored(type, tensor.shape, std::move(data.reader), data.lent)};
  } catch (...) {
    rethrow_with_context(format_text("tensor '{}'", tensor.name));
  }
}

NamedConstant read_sparse_tensor(Encoded message, ByteSource& source, const Limits& limits) {
  NamedConstant values;
  Tensor indices = Tensor::empty(DataType::kInt64, {0});
  Shape shape;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case SparseTensorField::kValues: values = read_tensor(field.bytes(), source); break;
      case SparseTensorField::kIndices: indices = read_tensor(field.bytes(), source).constant->load(); break;
      case SparseTensorField::kDims: field.for_each_integer([&](int64_t size) { shape.push_back(size); }); break;
      default: break;
    }
  }
  require(values.constant != nullptr, "a sparse tensor has no values");
  try {
    require_within(limits, values.constant->type(), shape);
    return {values.name, densified(values.constant->load(), indices, shape)};
  } catch (...) {
    rethrow_with_context(format_text("sparse tensor '{}'", values.name));
  }
}

}  // namespace ferrule::onnx
