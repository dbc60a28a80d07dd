#pragma once

#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/buffer.h"
#include "core/function_ref.h"
#include "graph/constant.h"

namespace ferrule::cpu {

/// Weights in the forms in which kernels read them, by the constant's number and the name of the form.
struct PackedTable {
  using Key = std::pair<size_t, std::string>;

  std::map<Key, std::string_view> entries;
  std::shared_ptr<const void> owner;
};

/// Owns the packed weights of an engine, side by side so that they share huge pages. Any thread may add to it.
class WeightStore {
 public:
  /// The order of `constants` numbers them. What `saved` has is not packed again.
  WeightStore(std::span<const Constant* const> constants, PackedTable saved);

  /// A constant as `bytes` that `pack` writes. Nodes that ask for the same `form` of it share one copy.
  const void* packed(const Constant& constant, const std::string& form, size_t bytes,
                     FunctionRef<void(std::byte*)> pack);
  /// For the name of a form that another constant is part of.
  size_t number_of(const Constant& constant) const { return numbers_.at(&constant); }
  /// A constant as a tensor. One that takes work to compute counts as packed.
  Tensor plain(const Constant& constant, const Threads& threads);

  /// All that has been asked for. It points into this store.
  PackedTable table() const;
  /// Whether any of that was not among the saved ones.
  bool has_packed_anew() const { return !blocks_.empty() || !computed_.empty(); }

 private:
  struct Entry {
    std::mutex packing;
    std::string_view bytes;
  };

  Entry& entry_for(const Constant& constant, const std::string& form, size_t bytes);
  std::byte* allocate(size_t bytes);

  std::unordered_map<const Constant*, size_t> numbers_;
  size_t expected_bytes_ = 0;
  PackedTable saved_;
  std::mutex mutex_;
  std::map<PackedTable::Key, Entry> entries_;
  std::vector<Buffer> blocks_;
  std::span<std::byte> room_;  // What is left of the block that small weights share.
  std::vector<Tensor> computed_;
};

}  // namespace ferrule::cpu
