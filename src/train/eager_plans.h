#pragma once

#include <memory>
#include <string>

#include "eager/eager_plan.h"
#include "train/tape.h"

namespace ferrule::train {

/// All that decides a plan, as bytes.
class PlanKey {
 public:
  PlanKey();

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void add_bytes(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  void add_operation(const Operation& operation);
  /// The type, the shape, the strides and the device.
  void add_layout(const Tensor& tensor);
  /// The type, the shape and the elements.
  void add_value(const Tensor& tensor);

  const std::string& bytes() const { return bytes_; }

 private:
  template <class Range>
  void add_range(const Range& items);

  std::string bytes_;
};

struct CachedPlan {
  CachedPlan(Graph graph, EagerPlan::Inputs inputs);

  EagerPlan plan;
  std::shared_ptr<const Signature> signature;  ///< Of a single operator.
  SmallVector<size_t> positions;               ///< Of a gradient: which input each result is for.
};

/// This thread's plan for the key. If it has none, `make` is called.
std::shared_ptr<CachedPlan> cached_plan(const PlanKey& key, FunctionRef<std::shared_ptr<CachedPlan>()> make);

}  // namespace ferrule::train
