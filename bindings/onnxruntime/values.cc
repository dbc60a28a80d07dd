// Tensors, strings, sequences and maps.
#include "objects.h"

namespace ferrule::ort {
namespace {

template <class... Params, class... Args>
std::unique_ptr<Value> make_value(ferrule_error* (*create)(Params...), Args... arguments) {
  return std::make_unique<Value>(make_handle(ferrule_value_release, create, arguments...));
}

void* data_of(const Value& value) {
  require(whole_bytes(ferrule_tensor_type(value.tensor())) != FERRULE_STRING, "strings must be read one by one");
  return ferrule_tensor_data(value.get());
}

std::string_view string_at(const Value& value, size_t index) {
  const char* text = nullptr;
  size_t length = 0;
  succeed(ferrule_tensor_get_string(value.tensor(), index, &text, &length));
  return {text, length};
}

void set_string(const Value& value, size_t index, std::string_view text) {
  succeed(ferrule_tensor_set_string(value.tensor(), index, text.data(), text.size()));
}

size_t total_length(const Value& value) {
  size_t total = 0;
  for (size_t i = 0; i < ferrule_value_count(value.tensor()); ++i) total += string_at(value, i).size();
  return total;
}

void* element_at(const Value& value, std::span<const int64_t> position) {
  auto* const data = static_cast<std::byte*>(data_of(value));
  require(position.size() == ferrule_tensor_rank(value.get()), "the position has another rank than the tensor");
  size_t index = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    const int64_t size = ferrule_tensor_shape(value.get())[axis];
    require(position[axis] >= 0 && position[axis] < size, "the position is outside the tensor");
    index = index * size + position[axis];
  }
  return data + index * (ferrule_tensor_bytes(value.get()) / ferrule_value_count(value.get()));
}

// A tensor of the same type and shape in `data`, which goes back to the allocator when the last handle is gone.
std::unique_ptr<Value> with_deleter(const Value& like, void* data, Allocator& allocator) {
  const Tensor& tensor = like.get()->value.tensor();
  const std::shared_ptr<void> owner(data, [&allocator](void* memory) { allocator.free(&allocator, memory); });
  return std::make_unique<Value>(Value::of(Tensor::borrow(tensor.type(), tensor.shape(), data, {}, owner)));
}

void add_tensor_slots(Table& table) {
  table.add("CreateTensorAsOrtValue", [](Allocator& allocator, const int64_t* shape, size_t rank, int type) {
    auto value = make_value(ferrule_tensor_create, whole_bytes(type), shape, rank);
    const size_t bytes = ferrule_tensor_bytes(value->get());
    if (&allocator == default_allocator() || bytes == 0) return value;
    return with_deleter(*value, allocator.array<char>(bytes), allocator);
  });
  table.add("CreateTensorWithDataAndDeleterAsOrtValue", [](Allocator& deleter, void* data, size_t bytes,
                                                           const int64_t* shape, size_t rank, int type) {
    return with_deleter(*make_value(ferrule_tensor_borrow, whole_bytes(type), shape, rank, data, bytes), data, deleter);
  });
  table.add("CreateTensorWithDataAsOrtValue",
            [](const MemoryInfo&, void* data, size_t bytes, const int64_t* shape, size_t rank, int type) {
              return make_value(ferrule_tensor_borrow, whole_bytes(type), shape, rank, data, bytes);
            });
  table.add("GetTensorMutableData", [](const Value& value) { return data_of(value); });
  table.add("GetTensorData", [](const Value& value) { return data_of(value); });
  table.add("GetTensorSizeInBytes", [](const Value& value) {
    data_of(value);
    return ferrule_tensor_bytes(value.get());
  });
  table.add("TensorAt", [](const Value& value, const int64_t* position, size_t rank) {
    return element_at(value, array_of(position, rank));
  });
  table.add("GetTensorElementTypeAndShapeDataReference", [](const Value& value, int& type, const int64_t*& shape) {
    type = ferrule_tensor_type(value.tensor());
    shape = ferrule_tensor_rank(value.get()) == 0 ? nullptr : ferrule_tensor_shape(value.get());
    return ferrule_tensor_rank(value.get());
  });
}

void add_string_slots(Table& table) {
  table.add("FillStringTensor", [](const Value& value, const char* const* texts, size_t count) {
    require(count == ferrule_value_count(value.tensor()), "there must be a string for each element");
    for (size_t i = 0; i < count; ++i) set_string(value, i, not_null(not_null(texts)[i]));
  });
  table.add("FillStringTensorElement",
            [](const Value& value, std::string_view text, size_t index) { set_string(value, index, text); });
  table.add("GetResizedStringTensorElementBuffer", [](const Value& value, size_t index, size_t length) {
    // The text stays: C# reads a string by resizing it to the length that it has.
    std::string text(string_at(value, index));
    if (text.size() != length) {
      text.resize(length);
      set_string(value, index, text);
    }
    return string_at(value, index).data();
  });
  table.add("GetStringTensorDataLength", [](const Value& value) { return total_length(value); });
  table.add("GetStringTensorContent", [](const Value& value, char* texts, size_t room, size_t* offsets, size_t count) {
    require(count == ferrule_value_count(value.tensor()), "there must be an offset for each string");
    require(array_of(texts, room).size() >= total_length(value), "the buffer is too small for the strings");
    size_t offset = 0;
    for (size_t i = 0; i < count; ++i) {
      not_null(offsets)[i] = offset;
      offset += string_at(value, i).copy(texts + offset, room - offset);
    }
  });
  table.add("GetStringTensorElementLength",
            [](const Value& value, size_t index) { return string_at(value, index).size(); });
  table.add("GetStringTensorElement", [](const Value& value, size_t room, size_t index, char* text) {
    require(array_of(text, room).size() >= string_at(value, index).size(), "the buffer is too small for the string");
    string_at(value, index).copy(text, room);
  });
}

}  // namespace

int whole_bytes(int type) {
  constexpr std::array kPacked{21, 22, 23, 25, 26, 27, 28};
  if (std::ranges::count(kPacked, type) > 0)
    throw Status(kNotImplemented, "tensors of 6-bit, 4-bit and 2-bit types are not implemented in this interface");
  return type;
}

ferrule_value* Value::tensor() const {
  require(ferrule_value_kind(get()) == FERRULE_TENSOR, "the value is not a tensor");
  return handle.get();
}

void add_value_slots(Table& table) {
  add_tensor_slots(table);
  add_string_slots(table);
  table.add_release<Value>("ReleaseValue");
  table.add("GetValueType", [](const Value& value) { return ferrule_value_kind(value.get()); });
  table.add("HasValue", [](const Value& value) { return ferrule_value_kind(value.get()) == FERRULE_NONE ? 0 : 1; });
  table.add("IsTensor", [](const Value& value) { return ferrule_value_kind(value.get()) == FERRULE_TENSOR ? 1 : 0; });
  table.add("IsSparseTensor", [](const Value&) { return 0; });
  table.add("GetValueCount", [](const Value& value) {
    require(ferrule_value_kind(value.get()) != FERRULE_TENSOR, "only a sequence or a map has items");
    return ferrule_value_count(value.get());
  });
  table.add("GetValue", [](const Value& value, int index, Allocator*) {
    auto item = make_value(ferrule_value_item, value.get(), static_cast<size_t>(index));
    if (ferrule::Value& content = item->handle->value; content.is_tensor()) content = content.tensor().clone();
    return item;
  });
  table.add("CreateValue", [](const Value* const* values, size_t count, int kind) {
    std::vector<const ferrule_value*> items;
    for (const Value* value : array_of(values, count)) items.push_back(not_null(value)->get());
    if (kind == FERRULE_SEQUENCE) return make_value(ferrule_sequence_create, items.data(), count);
    require(kind == FERRULE_MAP && count == 2, "expected a sequence, or the keys and the values of a map");
    const auto keys = static_cast<DataType>(ferrule_tensor_type(items[0]));
    require(keys == DataType::kInt64 || keys == DataType::kString, "the keys of a map must be of int64 or strings");
    return make_value(ferrule_map_create, items[0], items[1]);
  });
}

}  // namespace ferrule::ort
