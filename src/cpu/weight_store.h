#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/function_ref.h"
#include "graph/constant.h"

namespace ferrule::cpu {

/// Owns the packed weights of an engine, side by side so that they share huge pages. Any thread may add to it.
class WeightStore {
 public:
  explicit WeightStore(size_t expected_bytes) : expected_bytes_(expected_bytes) {}

  /// A constant as `count` floats that `pack` writes. Nodes that ask for the same `form` of it share one copy.
  const float* packed(const Constant& constant, const std::string& form, int64_t count, FunctionRef<void(float*)> pack);

 private:
  struct Entry {
    std::mutex packing;
    const float* data = nullptr;
  };

  float* allocate(int64_t count);

  size_t expected_bytes_;
  std::mutex mutex_;
  std::map<std::pair<const Constant*, std::string>, Entry> entries_;
  std::vector<Buffer> blocks_;
  size_t used_ = 0;
};

}  // namespace ferrule::cpu
