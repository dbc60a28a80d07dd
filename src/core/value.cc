#include "ferrule/value.h"

#include <array>

#include "core/check.h"

namespace ferrule {

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.items_ = std::make_shared<const std::vector<Value>>(std::move(items));
  value.kind_ = Kind::kSequence;
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  check(keys.rank() == 1 && keys.shape() == values.shape(),
        "a map needs keys and values as vectors of one length, not {} and {}", keys.shape(), values.shape());
  std::vector<Value> both;
  both.reserve(2);
  both.emplace_back(std::move(keys));
  both.emplace_back(std::move(values));
  Value value = sequence(std::move(both));
  value.kind_ = Kind::kMap;
  return value;
}

void Value::require(Kind kind) const {
  static constexpr std::array kNames{"none", "a tensor", "a sequence", "a map"};
  check(kind == kind_, "expected {}, but the value is {}", kNames[static_cast<size_t>(kind)],
        kNames[static_cast<size_t>(kind_)]);
}

const Tensor& Value::tensor() const {
  require(Kind::kTensor);
  return tensor_;
}

Tensor& Value::tensor() {
  require(Kind::kTensor);
  return tensor_;
}

const std::vector<Value>& Value::items() const {
  require(Kind::kSequence);
  return *items_;
}

const Tensor& Value::map_keys() const {
  require(Kind::kMap);
  return (*items_)[0].tensor_;
}

const Tensor& Value::map_values() const {
  require(Kind::kMap);
  return (*items_)[1].tensor_;
}

}  // namespace ferrule
