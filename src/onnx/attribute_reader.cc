#include "onnx/attribute_reader.h"

#include <cstring>

#include "onnx/tensor_reader.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

template <class Visit>
void for_each_field(const AttributeProto& attribute, uint64_t number, Visit visit) {
  for (Fields field(attribute.message); field.next();) {
    if (field.number() == number) visit(field);
  }
}

// Writers may leave out a field that is zero or empty.
template <class T>
T single(const AttributeProto& attribute, uint64_t number, T (Fields::*get)() const) {
  T value{};
  for_each_field(attribute, number, [&](const Fields& field) { value = (field.*get)(); });
  return value;
}

std::string_view bytes_of(const AttributeProto& attribute, uint64_t number) {
  return single(attribute, number, &Fields::bytes);
}

std::vector<float> floats_of(const AttributeProto& attribute) {
  std::vector<float> values;
  for_each_field(attribute, AttributeField::kFloats, [&](const Fields& field) {
    const std::string_view entries = field.fixed_width_entries(sizeof(float));
    const size_t used = values.size();
    values.resize(used + entries.size() / sizeof(float));
    if (!entries.empty()) std::memcpy(&values[used], entries.data(), entries.size());
  });
  return values;
}

std::vector<int64_t> ints_of(const AttributeProto& attribute) {
  std::vector<int64_t> values;
  for_each_field(attribute, AttributeField::kInts,
                 [&](const Fields& field) { field.for_each_integer([&](int64_t value) { values.push_back(value); }); });
  return values;
}

std::vector<std::string> strings_of(const AttributeProto& attribute) {
  std::vector<std::string> values;
  for_each_field(attribute, AttributeField::kStrings, [&](const Fields& field) { values.emplace_back(field.bytes()); });
  return values;
}

template <class T>
ConstantPtr vector_constant(const std::vector<T>& values) {
  return Constant::of(Tensor::of({std::ssize(values)}, values));
}

}  // namespace

std::optional<Attribute::Content> read_attribute(const AttributeProto& attribute, ByteSource& source,
                                                 const Limits& limits) {
  switch (attribute.type) {
    case AttributeType::kFloat: return single(attribute, AttributeField::kFloat, &Fields::real);
    case AttributeType::kInt: return single(attribute, AttributeField::kInt, &Fields::integer);
    case AttributeType::kString: return std::string(bytes_of(attribute, AttributeField::kString));
    case AttributeType::kFloats: return floats_of(attribute);
    case AttributeType::kInts: return ints_of(attribute);
    case AttributeType::kStrings: return strings_of(attribute);
    case AttributeType::kTensor:
    case AttributeType::kSparseTensor: return read_constant_attribute(attribute, source, limits)->load();
    case AttributeType::kTypeProto: return ValueInfo::of(parse_type(bytes_of(attribute, AttributeField::kTypeProto)));
    default: return std::nullopt;
  }
}

GraphProto read_graph_attribute(const AttributeProto& attribute) {
  return parse_graph(bytes_of(attribute, AttributeField::kGraph));
}

ConstantPtr read_constant_attribute(const AttributeProto& attribute, ByteSource& source, const Limits& limits) {
  const auto scalar = [](auto value) { return Constant::of(Tensor::scalar(value)); };
  switch (attribute.type) {
    case AttributeType::kFloat: return scalar(single(attribute, AttributeField::kFloat, &Fields::real));
    case AttributeType::kInt: return scalar(single(attribute, AttributeField::kInt, &Fields::integer));
    case AttributeType::kString: return scalar(bytes_of(attribute, AttributeField::kString));
    case AttributeType::kFloats: return vector_constant(floats_of(attribute));
    case AttributeType::kInts: return vector_constant(ints_of(attribute));
    case AttributeType::kStrings: return vector_constant(strings_of(attribute));
    case AttributeType::kTensor: return read_tensor(bytes_of(attribute, AttributeField::kTensor), source).constant;
    case AttributeType::kSparseTensor:
      return read_sparse_tensor(bytes_of(attribute, AttributeField::kSparseTensor), source, limits).constant;
    default: fail(ErrorCode::kInvalidModel, "attribute '{}' does not hold a value", attribute.name);
  }
}

}  // namespace ferrule::onnx
