#include "ops/signature.h"

#include <algorithm>

#include "core/tensor_internals.h"
#include "ops/op_def.h"

namespace ferrule {

bool Signature::add_tensor(const Tensor& tensor) {
  if (tensor.byte_size() > most_tensor_bytes_ || tensor.type() == DataType::kString) return false;
  add_number(tensor.type());
  add_numbers(tensor.shape());
  add({raw_elements<char>(tensor), tensor.byte_size()});
  return true;
}

bool Signature::add_operation(const Operation& operation) {
  add_number(reinterpret_cast<uintptr_t>(operation.def));
  add_number(operation.attributes.size());
  return !operation.def->has(kRandom) &&
         std::ranges::all_of(operation.attributes, [&](const Attribute& each) { return add_attribute(each); });
}

bool Signature::add_attribute(const Attribute& attribute) {
  add(attribute.name);
  add_number(attribute.content.index());
  return std::visit(
      [&]<class T>(const T& content) {
        if constexpr (std::is_arithmetic_v<T>) {
          add_number(content);
        } else if constexpr (std::is_same_v<T, Tensor>) {
          return add_tensor(content);
        } else if constexpr (requires { requires std::is_arithmetic_v<typename T::value_type>; }) {
          add_numbers(content);
        } else {
          return false;
        }
        return true;
      },
      attribute.content);
}

}  // namespace ferrule
