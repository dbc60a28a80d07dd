#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

using AttributeValue = std::variant<int64_t, double, std::string, Tensor, std::vector<int64_t>, std::vector<double>,
                                    std::vector<std::string>>;
using AttributeMap = std::map<std::string, AttributeValue, std::less<>>;

/// A tensor without its elements. An input that is omitted has the type kUndefined.
struct TensorType {
  DataType type = DataType::kUndefined;
  Shape shape{};
};

/// An operator on tensors that the user defines. Both functions may be called from several threads at once, and an
/// exception from either fails the run.
struct CustomOperator {
  /// Empty for the standard domain. An operator with the name of a built-in one replaces it, and is shown its nodes in
  /// the form of the newest opset.
  std::string domain{};
  std::string name{};
  /// Describes each output. When a model is built it is called with stand-ins for the dynamic sizes, so the types and
  /// ranks that it gives must not depend on sizes.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const AttributeMap& attributes)>
      shape_rule{};
  /// Fills the outputs. All tensors are contiguous and on the CPU, and are valid only during the call.
  std::function<void(std::span<const Tensor> inputs, std::span<Tensor> outputs, const AttributeMap& attributes)>
      kernel{};
};

}  // namespace ferrule
