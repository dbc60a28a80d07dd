#include "cpu/weight_store.h"

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "core/integer_math.h"

namespace ferrule::cpu {

const float* WeightStore::packed(const Constant& constant, const std::string& form, int64_t count,
                                 FunctionRef<void(float*)> pack) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[{&constant, form}];
  lock.unlock();
  const std::scoped_lock packing(entry.packing);
  if (entry.data == nullptr) {
    float* const memory = allocate(count);
    pack(memory);
    entry.data = memory;
  }
  return entry.data;
}

float* WeightStore::allocate(int64_t count) {
  const auto bytes = static_cast<size_t>(round_up(checked_multiply(count, sizeof(float)), kBufferAlignment));
  const std::scoped_lock lock(mutex_);
  if (blocks_.empty() || used_ + bytes > blocks_.back().size()) {
    // Pages of a block that are never written cost no memory.
    blocks_.push_back(Buffer::long_lived(std::max(bytes, expected_bytes_ + expected_bytes_ / 8)));
    used_ = 0;
  }
  return reinterpret_cast<float*>(blocks_.back().data() + std::exchange(used_, used_ + bytes));
}

}  // namespace ferrule::cpu
