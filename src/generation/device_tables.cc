#include "generation/device_tables.h"

#include "core/device_driver.h"
#include "core/integer_math.h"

namespace ferrule {

template <class T>
const T* DeviceTables::append(std::span<const T> values) {
  const auto start = static_cast<size_t>(round_up(std::ssize(bytes_), alignof(int64_t)));
  bytes_.resize(start + values.size_bytes());
  std::ranges::copy(std::as_bytes(values), bytes_.data() + start);
  // The memory may be too small as yet, in which case all is laid out again.
  return reinterpret_cast<const T*>(reinterpret_cast<uintptr_t>(memory_.get()) + start);
}

template <class T>
const T* DeviceTables::append_once(std::span<const T> values) {
  if (values.empty()) return nullptr;
  const auto [copy, is_new] = copies_.try_emplace(values.data());
  if (is_new) copy->second = append(values);
  return static_cast<const T*>(copy->second);
}

PagedTable DeviceTables::lay_out(PagedBatch batch) {
  bytes_.clear();
  copies_.clear();
  std::vector<PagedTable::Entry> entries;
  std::vector<int64_t> sequence_of_token;
  for (int64_t index = 0; const PagedSequence& sequence : batch) {
    for (const PagedLayer& layer : sequence.layers) {
      const PagedMask mask = layer.mask ? *layer.mask : PagedMask();
      entries.push_back({sequence.past, sequence.count, std::ssize(sequence_of_token), append_once(layer.pages),
                         layer.offset, append_once(mask.first_keys), append_once(mask.addends), mask.head_stride,
                         mask.query_stride});
    }
    sequence_of_token.insert(sequence_of_token.end(), sequence.count, index++);
  }
  return {std::ssize(batch.front().layers), append<PagedTable::Entry>(entries), append<int64_t>(sequence_of_token)};
}

PagedTable DeviceTables::upload(PagedBatch batch) {
  DeviceDriver& driver = DeviceDriver::of(device_);
  PagedTable table = lay_out(batch);
  if (bytes_.size() > capacity_) {
    memory_ = driver.allocate(2 * bytes_.size());
    capacity_ = 2 * bytes_.size();
    table = lay_out(batch);
  }
  driver.default_queue()->copy(Queue::Direction::kToDevice, memory_.get(), bytes_.data(), bytes_.size());
  return table;
}

}  // namespace ferrule
