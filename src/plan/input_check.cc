#include "plan/input_check.h"

#include "core/check.h"
#include "graph/value_info.h"

namespace ferrule {
namespace {

[[noreturn]] void refuse(const ValueSpec& spec, const Value& given, const std::string& detail = "") {
  fail(ErrorCode::kInvalidArgument, "input '{}' is given {}{}; the model declares {}", spec.name,
       given.is_none() ? "nothing" : to_string(ValueInfo::of(given)), detail, spec);
}

bool has_type(const Tensor& tensor, DataType declared) {
  return tensor.type() != DataType::kUndefined && (declared == DataType::kUndefined || tensor.type() == declared);
}

Tensor checked_tensor(const ValueSpec& spec, const Tensor& tensor) {
  if (!has_type(tensor, spec.type)) refuse(spec, tensor, ", which has the wrong type");
  if (!spec.shape) return tensor.contiguous();
  // Callers often wrap a scalar in an array of one, and ONNX Runtime lets them.
  if (spec.shape->empty() && tensor.size() == 1) return tensor.reshaped({});
  if (spec.shape->size() != tensor.shape().size()) refuse(spec, tensor, ", which has the wrong rank");
  for (size_t axis = 0; axis < spec.shape->size(); ++axis) {
    const int64_t size = (*spec.shape)[axis].size;
    if (size >= 0 && size != tensor.shape()[axis])
      refuse(spec, tensor, format_text(", but axis {} must be {}", axis, size));
  }
  return tensor.contiguous();
}

Value checked_item(const ValueSpec& spec, const Value& item, bool is_map) {
  if (is_map) {
    if (!item.is_map() || !has_type(item.map_keys(), spec.key_type) || !has_type(item.map_values(), spec.type)) {
      refuse(spec, item);
    }
    return Value::map(item.map_keys().to(Device()).contiguous(), item.map_values().to(Device()).contiguous());
  }
  if (!item.is_tensor() || !has_type(item.tensor(), spec.type)) refuse(spec, item, " in a sequence");
  return item.tensor().to(Device()).contiguous();
}

}  // namespace

Value checked_input(const ValueSpec& spec, const Value& value) {
  if (value.is_none() && spec.is_optional) return value;
  const ValueKind kind = spec.kind == ValueKind::kUnknown ? ValueInfo::of(value).kind : spec.kind;
  if (kind == ValueKind::kTensor && value.is_tensor()) return checked_tensor(spec, value.tensor());
  if (kind == ValueKind::kMap) return checked_item(spec, value, true);
  if (kind == ValueKind::kTensor || !value.is_sequence()) refuse(spec, value);
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(checked_item(spec, item, kind == ValueKind::kSequenceOfMaps));
  return Value::sequence(std::move(items));
}

}  // namespace ferrule
