// Descriptions of types and shapes.
#include "objects.h"

namespace ferrule::ort {
namespace {

TypeInfo container_of(int kind, TypeInfo content, int key_type = 0) {
  return {.kind = kind, .key_type = key_type, .content = std::make_shared<TypeInfo>(std::move(content))};
}

TensorInfo shape_of(const ferrule_value* tensor) {
  const std::span sizes(ferrule_tensor_shape(tensor), ferrule_tensor_rank(tensor));
  return {ferrule_tensor_type(tensor), {sizes.begin(), sizes.end()}};
}

TypeInfo type_of_value(const ferrule_value* value) {
  const int kind = ferrule_value_kind(value);
  const auto item = [&](size_t index) { return make_handle(ferrule_value_release, ferrule_value_item, value, index); };
  if (kind == FERRULE_MAP) {
    const TypeInfo content{FERRULE_TENSOR, {ferrule_tensor_type(item(1).get())}};
    return container_of(kind, content, ferrule_tensor_type(item(0).get()));
  }
  if (kind != FERRULE_SEQUENCE) return {kind, shape_of(value)};
  return container_of(kind, ferrule_value_count(value) == 0 ? TypeInfo{FERRULE_TENSOR} : type_of_value(item(0).get()));
}

int64_t count_of(const TensorInfo& info) {
  int64_t count = 1;
  for (const int64_t size : info.shape) {
    if (size < 0) return -1;
    require(!__builtin_mul_overflow(count, size, &count), "the number of elements overflows");
  }
  return count;
}

void add_tensor_info_slots(Table& table) {
  table.add("CreateTensorTypeAndShapeInfo", [] { return std::make_unique<TensorInfo>(); });
  table.add("GetTensorTypeAndShape",
            [](const Value& value) { return std::make_unique<TensorInfo>(shape_of(value.tensor())); });
  table.add_release<TensorInfo>("ReleaseTensorTypeAndShapeInfo");
  table.add("SetTensorElementType", [](TensorInfo& info, int type) { info.type = type; });
  table.add("SetDimensions", [](TensorInfo& info, const int64_t* sizes, size_t rank) {
    info.shape.assign(array_of(sizes, rank).data(), sizes + rank);
  });
  table.add("SetSymbolicDimensions", [](TensorInfo& info, const char* const* names, size_t rank) {
    info.axis_names.clear();
    for (const char* name : array_of(names, rank)) info.axis_names.emplace_back(not_null(name));
    if (info.shape.size() < rank) info.shape.resize(rank, -1);
  });
  table.add("GetTensorElementType", [](const TensorInfo& info) { return info.type; });
  table.add("GetDimensionsCount", [](const TensorInfo& info) { return info.shape.size(); });
  table.add("GetTensorShapeElementCount", [](const TensorInfo& info) { return count_of(info); });
  table.add("GetDimensions", [](const TensorInfo& info, int64_t* sizes, size_t room) {
    const size_t count = std::min(room, info.shape.size());
    std::copy_n(info.shape.begin(), count, array_of(sizes, count).begin());
  });
  table.add("GetSymbolicDimensions", [](const TensorInfo& info, const char** names, size_t room) {
    for (size_t i = 0; i < std::min(room, info.shape.size()); ++i)
      not_null(names)[i] = i < info.axis_names.size() ? info.axis_names[i].c_str() : "";
  });
  table.add_as_it_is("TensorTypeAndShape_HasShape", +[](const TensorInfo* info) { return info && info->has_shape; });
}

template <int kKind>
constexpr auto kCastTo = [](const TypeInfo& type) { return type.kind == kKind ? &type : nullptr; };

}  // namespace

TypeInfo type_of(const ferrule_spec& spec) {
  TypeInfo type{spec.kind == FERRULE_NONE ? FERRULE_NONE : FERRULE_TENSOR,
                {.type = spec.type, .has_shape = spec.rank >= 0}};
  for (int64_t axis = 0; axis < spec.rank; ++axis) {
    type.tensor.shape.push_back(spec.shape[axis]);
    type.tensor.axis_names.emplace_back(spec.axis_names[axis]);
  }
  const bool has_both = spec.kind == FERRULE_SEQUENCE_OF_MAPS;
  if (spec.kind == FERRULE_MAP || has_both) type = container_of(FERRULE_MAP, type, spec.key_type);
  if (spec.kind == FERRULE_SEQUENCE || has_both) type = container_of(FERRULE_SEQUENCE, type);
  return spec.is_optional ? container_of(TypeInfo::kOptional, type) : type;
}

void add_type_slots(Table& table) {
  add_tensor_info_slots(table);
  table.add("GetTypeInfo", [](const Value& value) { return std::make_unique<TypeInfo>(type_of_value(value.get())); });
  table.add_release<TypeInfo>("ReleaseTypeInfo");
  table.add("GetOnnxTypeFromTypeInfo", [](const TypeInfo& type) { return type.kind; });
  table.add("CastTypeInfoToTensorInfo",
            [](const TypeInfo& type) { return type.kind == FERRULE_TENSOR ? &type.tensor : nullptr; });
  table.add("CastTypeInfoToMapTypeInfo", kCastTo<FERRULE_MAP>);
  table.add("CastTypeInfoToSequenceTypeInfo", kCastTo<FERRULE_SEQUENCE>);
  table.add("CastTypeInfoToOptionalTypeInfo", kCastTo<TypeInfo::kOptional>);
  table.add("GetMapKeyType", [](const TypeInfo& type) { return type.key_type; });
  const auto content = [](const TypeInfo& type) { return std::make_unique<TypeInfo>(*not_null(type.content.get())); };
  table.add("GetMapValueType", content);
  table.add("GetSequenceElementType", content);
  table.add("GetOptionalContainedTypeInfo", content);
}

}  // namespace ferrule::ort
