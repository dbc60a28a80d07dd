// Tensors, strings, sequences and maps.
#include "core/data_type.h"
#include "core/device_driver.h"
#include "objects.h"

namespace ferrule::ort {
namespace {

template <class... Params, class... Args>
std::unique_ptr<Value> make_value(ferrule_error* (*create)(Params...), Args... arguments) {
  return std::make_unique<Value>(make_handle(ferrule_value_release, create, arguments...));
}

void* data_of(const Value& value) {
  require(require_whole_bytes(ferrule_tensor_type(value.tensor())) != FERRULE_STRING,
          "strings must be read one by one");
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

// A tensor in memory of the caller's. With a `deleter`, that gets it back when the last handle is gone.
std::unique_ptr<Value> borrowed(Device device, void* data, size_t bytes, const int64_t* shape, size_t rank, int type,
                                Allocator* deleter = nullptr) {
  auto checked = make_value(ferrule_tensor_borrow, require_whole_bytes(type), shape, rank, data, bytes);
  if (device.is_cpu() && deleter == nullptr) return checked;
  const Tensor& like = checked->get()->value.tensor();
  const std::shared_ptr<void> owner(data, [deleter](void* memory) {
    if (deleter) deleter->free(deleter, memory);
  });
  return std::make_unique<Value>(Value::of(Tensor::borrow_on(device, like.type(), like.shape(), data, owner)));
}

Device device_of(const Allocator& allocator) {
  const MemoryInfo* const info = allocator.info ? allocator.info(&allocator) : nullptr;
  return info ? info->device() : Device();
}

void copy_tensor(const Value& from, const Value& to) {
  const Tensor& source = from.tensor()->value.tensor();
  Tensor target = to.tensor()->value.tensor();
  require(source.type() != DataType::kString && source.type() == target.type() && source.size() == target.size(),
          "a tensor is copied to one of the same type and size");
  copy_elements(source, target, [](Device device) -> Queue& { return *DeviceDriver::of(device).default_queue(); });
  if (!target.device().is_cpu()) Stream::default_stream(target.device()).synchronize();
}

void add_tensor_slots(Table& table) {
  table.add("CreateTensorAsOrtValue", [](Allocator& allocator, const int64_t* shape, size_t rank, int type) {
    const Device device = device_of(allocator);
    if (!device.is_cpu() && &allocator == allocator_of(device)) {
      require(type != FERRULE_STRING, "strings cannot be on a GPU");
      return std::make_unique<Value>(
          Value::of(Tensor::empty(data_type_from_code(require_whole_bytes(type)), array_of(shape, rank), device)));
    }
    auto value = make_value(ferrule_tensor_create, require_whole_bytes(type), shape, rank);
    const size_t bytes = ferrule_tensor_bytes(value->get());
    if (&allocator == default_allocator() || bytes == 0) return value;
    return borrowed(device, allocator.array<char>(bytes), bytes, shape, rank, type, &allocator);
  });
  table.add("CreateTensorWithDataAndDeleterAsOrtValue",
            [](Allocator& deleter, void* data, size_t bytes, const int64_t* shape, size_t rank, int type) {
              return borrowed(device_of(deleter), data, bytes, shape, rank, type, &deleter);
            });
  table.add("CreateTensorWithDataAsOrtValue",
            [](const MemoryInfo& info, void* data, size_t bytes, const int64_t* shape, size_t rank, int type) {
              return borrowed(info.device(), data, bytes, shape, rank, type);
            });
  table.add("CopyTensors", [](const Environment&, const Value* const* sources, const Value* const* targets,
                              const void* stream, size_t count) {
    require(stream == nullptr, "tensors are copied without a stream");
    for (size_t i = 0; i < count; ++i) copy_tensor(*not_null(not_null(sources)[i]), *not_null(not_null(targets)[i]));
  });
  table.add("GetTensorMutableData", [](const Value& value) { return data_of(value); });
  table.add("GetTensorData", [](const Value& value) { return data_of(value); });
  table.add("GetTensorSizeInBytes", [](const Value& value) {
    data_of(value);  // It refuses strings and packed types.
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

int require_whole_bytes(int type) {
  using enum DataType;
  constexpr std::array kPacked{kUInt4, kInt4, kFloat4E2M1, kUInt2, kInt2, kFloat6E2M3, kFloat6E3M2};
  if (std::ranges::any_of(kPacked, [type](DataType packed) { return static_cast<int>(packed) == type; }))
    throw Status(kNotImplemented, "tensors of 6-bit, 4-bit and 2-bit types are not implemented in this interface");
  return type;
}

ferrule_value* Value::tensor() const {
  require(ferrule_value_kind(get()) == FERRULE_TENSOR, "the value is not a tensor");
  return handle.get();
}

Device Value::device() const {
  return ferrule_value_kind(get()) == FERRULE_TENSOR ? handle->value.tensor().device() : Device();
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
