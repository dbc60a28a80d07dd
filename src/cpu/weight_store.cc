#include "cpu/weight_store.h"

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "core/integer_math.h"

namespace ferrule::cpu {

WeightStore::WeightStore(std::span<const Constant* const> constants, PackedTable saved) : saved_(std::move(saved)) {
  for (const Constant* constant : constants) {
    numbers_.emplace(constant, numbers_.size());
    expected_bytes_ += (constant->narrow_source() ? *constant->narrow_source() : *constant).byte_size();
  }
}

WeightStore::Entry& WeightStore::entry_for(const Constant& constant, const std::string& form, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = entries_.try_emplace({numbers_.at(&constant), form});
  const auto found = is_new ? saved_.entries.find(entry->first) : saved_.entries.end();
  if (found != saved_.entries.end() && found->second.size() == bytes) entry->second.bytes = found->second;
  return entry->second;
}

const void* WeightStore::packed(const Constant& constant, const std::string& form, size_t bytes,
                                FunctionRef<void(std::byte*)> pack) {
  Entry& entry = entry_for(constant, form, bytes);
  const std::scoped_lock packing(entry.packing);
  if (entry.bytes.data() == nullptr) {
    std::byte* const memory = allocate(bytes);
    pack(memory);
    entry.bytes = {reinterpret_cast<const char*>(memory), bytes};
  }
  return entry.bytes.data();
}

Tensor WeightStore::plain(const Constant& constant, const Threads& threads) {
  if (constant.depth() == 0 || constant.type() == DataType::kString || constant.type() == DataType::kBool)
    return constant.load(threads);
  Entry& entry = entry_for(constant, "plain", constant.byte_size());
  const std::scoped_lock packing(entry.packing);
  if (entry.bytes.data() == nullptr) {
    const Tensor tensor = constant.load(threads);
    entry.bytes = {static_cast<const char*>(tensor.data()), tensor.byte_size()};
    const std::scoped_lock lock(mutex_);
    computed_.push_back(tensor);
  }
  return Tensor::borrow(constant.type(), constant.shape(), const_cast<char*>(entry.bytes.data()));
}

PackedTable WeightStore::table() const {
  PackedTable table;
  for (const auto& [key, entry] : entries_) table.entries.emplace(key, entry.bytes);
  return table;
}

std::byte* WeightStore::allocate(size_t bytes) {
  bytes = static_cast<size_t>(round_up(static_cast<int64_t>(bytes), kBufferAlignment));
  const std::scoped_lock lock(mutex_);
  // Pages that are never written cost no memory, but they count against a limit on the address space. So blocks are of
  // moderate size, and a weight that would leave much of one unused gets its own.
  constexpr size_t kLargestBlock = size_t{128} << 20;
  if (bytes > kLargestBlock / 8) return blocks_.emplace_back(Buffer::long_lived(bytes)).data();
  if (bytes >= room_.size()) {
    const size_t size = std::clamp(expected_bytes_ + expected_bytes_ / 8, bytes, kLargestBlock);
    room_ = {blocks_.emplace_back(Buffer::long_lived(size)).data(), size};
  }
  return std::exchange(room_, room_.subspan(bytes)).data();
}

}  // namespace ferrule::cpu
