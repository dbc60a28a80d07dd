#include "onnx/tensor_writer.h"

#include "core/integer_math.h"
#include "onnx/schema.h"
#include "onnx/tensor_reader.h"

namespace ferrule::onnx {

void ExternalData::add(const ConstantPtr& constant, MessageWriter& tensor) {
  constexpr int64_t kPageBytes = 4096;  // So that a reader can map each weight.
  const int64_t offset = round_up(size_, kPageBytes);
  const int64_t length = packed_size(constant->type(), element_count(constant->shape()));
  weights_.emplace_back(offset, constant);
  size_ = offset + length;
  refer_to_external_data(tensor, location_, offset, length);
}

void ExternalData::write_to(ByteSink& file) const {
  const uint64_t start = file.size();
  for (const auto& [offset, constant] : weights_) {
    file.pad_to(start + offset);
    write_elements(*constant, file);
  }
}

MessageWriter encode_tensor(const ConstantPtr& constant, std::string_view name, ExternalData* external) {
  MessageWriter tensor;
  for (const int64_t size : constant->shape()) tensor.integer(TensorField::kDims, size);
  tensor.integer(TensorField::kDataType, static_cast<int64_t>(constant->type()));
  if (!name.empty()) tensor.bytes(TensorField::kName, name);
  if (constant->type() == DataType::kString) {
    const Tensor strings = constant->load();
    for (const std::string_view text : strings.values<std::string_view>()) tensor.bytes(TensorField::kStringData, text);
  } else if (external != nullptr && constant->byte_size() > Constant::kSmallBytes) {
    external->add(constant, tensor);
  } else {
    tensor.elements(TensorField::kRawData, constant);
  }
  return tensor;
}

void refer_to_external_data(MessageWriter& tensor, std::string_view location, uint64_t offset, uint64_t length) {
  tensor.message(TensorField::kExternalData, encode_entry("location", location))
      .message(TensorField::kExternalData, encode_entry("offset", std::to_string(offset)))
      .message(TensorField::kExternalData, encode_entry("length", std::to_string(length)))
      .integer(TensorField::kDataLocation, kExternalLocation);
}

MessageWriter encode_entry(std::string_view key, std::string_view value) {
  return MessageWriter().bytes(EntryField::kKey, key).bytes(EntryField::kValue, value);
}

}  // namespace ferrule::onnx
