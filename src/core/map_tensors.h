#pragma once

#include "core/function_ref.h"
#include "core/tensor_internals.h"
#include "ferrule/value.h"

namespace ferrule {

/// A value of the same structure, in which each tensor is replaced by what `replace` makes of it.
inline Value map_tensors(const Value& value, FunctionRef<Tensor(const Tensor&)> replace) {
  if (value.is_tensor()) return replace(value.tensor());
  if (value.is_map()) return Value::map(replace(value.map_keys()), replace(value.map_values()));
  if (value.is_none()) return value;
  std::vector<Value> items = value.items();
  for (Value& item : items) item = map_tensors(item, replace);
  return Value::sequence(std::move(items));
}

/// The value, with a copy of each tensor that borrows its memory.
inline Value owning(const Value& value) {
  return map_tensors(
      value, [](const Tensor& tensor) { return TensorInternals::is_borrowed(tensor) ? tensor.clone() : tensor; });
}

}  // namespace ferrule
