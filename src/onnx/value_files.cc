#include "onnx/value_files.h"

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "onnx/tensor_reader.h"
#include "onnx/tensor_writer.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

Value read_sequence(Encoded message, ValueKind kind, ByteSource& source);

// The values of a map are stored as a sequence of scalars.
Tensor stacked(const std::vector<Value>& scalars) {
  const DataType type = scalars.empty() ? DataType::kFloat32 : scalars[0].tensor().type();
  Tensor vector = Tensor::empty(type, {std::ssize(scalars)});
  char* next = mutable_raw_elements<char>(vector);
  for (const Value& scalar : scalars) {
    const Tensor& tensor = scalar.tensor();
    require(tensor.type() == type && tensor.size() == 1, "the values of a map must be scalars of one type");
    next = std::copy_n(raw_elements<char>(tensor), element_size(type), next);
  }
  TensorInternals::own_strings(vector);
  return vector;
}

Value read_map(Encoded message, ByteSource& source) {
  DataType key_type = DataType::kInt64;
  std::vector<int64_t> numbers;
  std::vector<std::string> strings;
  Value values = Value::sequence({});
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case MapField::kKeyType: key_type = data_type_from_code(field.integer()); break;
      case MapField::kKeys: field.for_each_integer([&](int64_t key) { numbers.push_back(key); }); break;
      case MapField::kStringKeys: strings.emplace_back(field.bytes()); break;
      case MapField::kValues: values = read_sequence(field.bytes(), ValueKind::kSequence, source); break;
      default: break;
    }
  }
  return Value::map(key_type == DataType::kString ? Tensor::of({std::ssize(strings)}, strings)
                                                  : converted(Tensor::of({std::ssize(numbers)}, numbers), key_type),
                    stacked(values.items()));
}

Value read_plain(Encoded message, ValueKind kind, ByteSource& source) {
  if (kind == ValueKind::kMap) return read_map(message, source);
  if (kind == ValueKind::kSequence || kind == ValueKind::kSequenceOfMaps) return read_sequence(message, kind, source);
  return read_tensor(message, source).constant->load();
}

// The values of one kind that a sequence or an optional holds.
std::vector<Value> read_contents(Encoded message, ValueKind kind, ByteSource& source) {
  uint64_t number = ContainerField::kSequence;
  if (kind == ValueKind::kTensor || kind == ValueKind::kUnknown) number = ContainerField::kTensor;
  if (kind == ValueKind::kMap) number = ContainerField::kMap;
  std::vector<Value> contents;
  for (Fields field(message); field.next();) {
    if (field.number() == number) contents.push_back(read_plain(field.bytes(), kind, source));
  }
  return contents;
}

Value read_sequence(Encoded message, ValueKind kind, ByteSource& source) {
  const ValueKind item_kind = kind == ValueKind::kSequenceOfMaps ? ValueKind::kMap : ValueKind::kTensor;
  return Value::sequence(read_contents(message, item_kind, source));
}

}  // namespace

Value read_value(const std::filesystem::path& path, const ValueSpec& declared) {
  ByteSource source(path);
  if (!declared.is_optional) return read_plain(source.bytes(), declared.kind, source);
  const std::vector<Value> contents = read_contents(source.bytes(), declared.kind, source);
  return contents.empty() ? Value() : contents.back();
}

std::string read_tensor_name(const std::filesystem::path& path) {
  const ByteSource source(path);
  for (Fields field(source.bytes()); field.next();) {
    if (field.number() == TensorField::kName) return std::string(field.bytes());
  }
  return {};
}

void write_tensor(const Tensor& tensor, std::string_view name, const std::filesystem::path& path) {
  OutputFile file(path);
  encode_tensor(Constant::of(tensor), name).write_to(file);
  file.commit();
}

}  // namespace ferrule::onnx
