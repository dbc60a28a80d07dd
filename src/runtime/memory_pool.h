#pragma once

#include <memory>
#include <vector>

#include "core/brief_mutex.h"
#include "ferrule/options.h"
#include "ferrule/reports.h"

namespace ferrule {

/// The arenas of an engine's runs, on all devices. Any thread may use it.
class MemoryPool {
 public:
  struct Block {
    Device device;
    size_t bytes = 0;
    std::shared_ptr<std::byte> memory{};
  };

  explicit MemoryPool(const Options& options)
      : keeps_blocks_(options.memory_pool), limit_(options.memory_limit.value_or(SIZE_MAX)) {}

  /// At least `bytes`. Throws kOutOfMemory if that would pass the limit.
  Block take(Device device, size_t bytes);
  /// The device must be done with it.
  void give_back(Block block) noexcept;

  MemoryUsage usage() const;
  size_t trim();

 private:
  void free_idle(std::vector<Block>::iterator block);

  const bool keeps_blocks_;
  const size_t limit_;
  mutable BriefMutex mutex_;
  std::vector<Block> idle_;  // The one used last is last.
  size_t blocks_in_use_ = 0;
  MemoryUsage usage_;
};

}  // namespace ferrule
