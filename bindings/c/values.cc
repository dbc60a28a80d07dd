#include "core/data_type.h"
#include "handles.h"

using namespace ferrule;
using namespace ferrule::c;

namespace {

static_assert(FERRULE_BFLOAT16 == static_cast<int>(DataType::kBFloat16));

const Tensor* tensor_in(const ferrule_value* value) {
  return value && value->value.is_tensor() ? &value->value.tensor() : nullptr;
}

const Tensor* numbers_in(const ferrule_value* value) {
  const Tensor* const tensor = tensor_in(value);
  return tensor && tensor->type() != DataType::kString ? tensor : nullptr;
}

Shape shape_of(const int64_t* sizes, size_t rank) { return array_of(sizes, rank, "shape"); }

}  // namespace

ferrule_error* ferrule_tensor_create(int type, const int64_t* shape, size_t rank, ferrule_value** tensor) {
  return create(tensor, [&] { return Tensor::zeros(data_type_from_code(type), shape_of(shape, rank)); });
}

ferrule_error* ferrule_tensor_borrow(int type, const int64_t* shape, size_t rank, void* data, size_t bytes,
                                     ferrule_value** tensor) {
  return create(tensor, [&] {
    check(type != FERRULE_STRING, "a tensor of strings cannot borrow memory; create one, and set its strings");
    Tensor borrowed = Tensor::borrow(data_type_from_code(type), shape_of(shape, rank), data);
    check(borrowed.byte_size() <= bytes, "{}{} takes {} bytes, but the memory has only {}", borrowed.type(),
          borrowed.shape(), borrowed.byte_size(), bytes);
    return borrowed.size() == 0 ? borrowed.clone() : borrowed;
  });
}

ferrule_error* ferrule_sequence_create(const ferrule_value* const* items, size_t count, ferrule_value** sequence) {
  return create(sequence, [&] {
    std::vector<Value> values;
    for (const ferrule_value* item : array_of(items, count, "items")) {
      const Value& value = values.emplace_back(required(item, "items")->value);
      check(value.is_tensor() || value.is_map(), "the items of a sequence must be tensors or maps");
    }
    return Value::sequence(std::move(values));
  });
}

ferrule_error* ferrule_map_create(const ferrule_value* keys, const ferrule_value* values, ferrule_value** map) {
  return create(map, [&] {
    return Value::map(required(keys, "keys")->value.tensor().clone(),
                      required(values, "values")->value.tensor().clone());
  });
}

void ferrule_value_release(ferrule_value* value) { delete value; }

int ferrule_value_kind(const ferrule_value* value) {
  if (value == nullptr || value->value.is_none()) return FERRULE_NONE;
  if (value->value.is_tensor()) return FERRULE_TENSOR;
  return value->value.is_map() ? FERRULE_MAP : FERRULE_SEQUENCE;
}

size_t ferrule_value_count(const ferrule_value* value) {
  switch (ferrule_value_kind(value)) {
    case FERRULE_TENSOR: return value->value.tensor().size();
    case FERRULE_SEQUENCE: return value->value.items().size();
    case FERRULE_MAP: return 2;
    default: return 0;
  }
}

ferrule_error* ferrule_value_item(const ferrule_value* value, size_t index, ferrule_value** item) {
  return create(item, [&]() -> Value {
    const Value& whole = required(value, "value")->value;
    check(whole.is_map() || whole.is_sequence(), "only a sequence or a map has items");
    check(index < ferrule_value_count(value), "there is no item {} among {}", index, ferrule_value_count(value));
    if (whole.is_sequence()) return whole.items()[index];
    return index == 0 ? whole.map_keys() : whole.map_values();
  });
}

int ferrule_tensor_type(const ferrule_value* tensor) {
  return tensor_in(tensor) ? static_cast<int>(tensor_in(tensor)->type()) : 0;
}

size_t ferrule_tensor_rank(const ferrule_value* tensor) { return tensor_in(tensor) ? tensor_in(tensor)->rank() : 0; }

const int64_t* ferrule_tensor_shape(const ferrule_value* tensor) {
  return tensor_in(tensor) ? tensor_in(tensor)->shape().data() : nullptr;
}

size_t ferrule_tensor_bytes(const ferrule_value* tensor) {
  return numbers_in(tensor) ? numbers_in(tensor)->byte_size() : 0;
}

void* ferrule_tensor_data(const ferrule_value* tensor) {
  return numbers_in(tensor) ? const_cast<void*>(numbers_in(tensor)->data()) : nullptr;
}

ferrule_error* ferrule_tensor_get_string(const ferrule_value* tensor, size_t index, const char** text, size_t* length) {
  return guarded([&] {
    const std::span texts = required(tensor, "tensor")->value.tensor().values<std::string_view>();
    check(index < texts.size(), "index {} is out of range for {} strings", index, texts.size());
    required(length, "length");
    *required(text, "text") = texts[index].empty() ? "" : texts[index].data();
    *length = texts[index].size();
  });
}

ferrule_error* ferrule_tensor_set_string(ferrule_value* tensor, size_t index, const char* text, size_t length) {
  return guarded([&] {
    const std::string_view characters(array_of(text, length, "text").data(), length);
    required(tensor, "tensor")->value.tensor().set_string(static_cast<int64_t>(index), characters);
  });
}
