#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

/// What goes into or comes out of a model: a tensor, a sequence or a map. An optional is its content, or none.
class FERRULE_API Value {
 public:
  /// None: an optional that holds nothing.
  Value() = default;
  Value(Tensor tensor) : tensor_(std::move(tensor)), kind_(Kind::kTensor) {}
  static Value sequence(std::vector<Value> items);
  /// `keys` and `values` are vectors of one length.
  static Value map(Tensor keys, Tensor values);

  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }
  bool is_sequence() const { return kind_ == Kind::kSequence; }
  bool is_map() const { return kind_ == Kind::kMap; }

  /// Each of these throws if the value is of another kind.
  const Tensor& tensor() const;
  Tensor& tensor();
  const std::vector<Value>& items() const;
  const Tensor& map_keys() const;
  const Tensor& map_values() const;

 private:
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };

  void require(Kind kind) const;

  Tensor tensor_;
  std::shared_ptr<const std::vector<Value>> items_;  // For a map, its keys and its values.
  Kind kind_ = Kind::kNone;
};

FERRULE_API std::string to_string(const Value& value);
FERRULE_API std::ostream& operator<<(std::ostream& out, const Value& value);

}  // namespace ferrule
