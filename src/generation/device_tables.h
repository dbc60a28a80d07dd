#pragma once

#include <map>
#include <vector>

#include "core/paged_batch.h"

namespace ferrule {

/// Tells a device other than the CPU of the sequences of each step, in one upload.
class DeviceTables {
 public:
  explicit DeviceTables(Device device) : device_(device) {}

  /// It goes through the device's default queue. The result holds until the next call.
  PagedTable upload(PagedBatch batch);

 private:
  /// Each returns the address that its copy is going to have. Layers that share an array share its copy.
  template <class T>
  const T* append(std::span<const T> values);
  template <class T>
  const T* append_once(std::span<const T> values);
  PagedTable lay_out(PagedBatch batch);

  Device device_;
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  std::vector<std::byte> bytes_;
  std::map<const void*, const void*> copies_;
};

}  // namespace ferrule
