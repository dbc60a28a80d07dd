#pragma once

#include <memory>
#include <vector>

#include "core/os/brief_mutex.h"
#include "ferrule/options.h"
#include "ferrule/reports.h"

namespace ferrule {

/// The arenas of an engine's runs, on all devices. Any thread may use it.
///
/// Under a limit a run is charged only what it asks for, although it may be lent a larger arena. The rest of that is
/// taken back if another run needs the room. So a run fails only if the runs in progress really need too much.
class MemoryPool {
 public:
  struct Block {
    Device device;
    size_t bytes = 0;
    std::byte* memory = nullptr;
  };

  explicit MemoryPool(const Options& options)
      : keeps_blocks_(options.memory_pool), limit_(options.memory_limit.value_or(SIZE_MAX)) {}

  /// At least `bytes`. Throws kOutOfMemory if that would pass the limit.
  Block take(Device device, size_t bytes);
  /// The device must be done with it.
  void give_back(const Block& block) noexcept;

  MemoryUsage usage() const;
  size_t trim();

 private:
  struct Arena {
    Device device;
    std::shared_ptr<std::byte> memory;
    size_t reserved_bytes;
    std::optional<size_t> lent_bytes{};

    bool is_idle_on(Device wanted) const { return !lent_bytes && device == wanted; }
  };

  bool has_limit() const { return limit_ < SIZE_MAX; }
  Arena& add_arena(Device device, size_t bytes);
  /// Frees an idle arena or, failing that, what the lent ones have to spare.
  void make_room();
  void free_arena(std::vector<Arena>::iterator arena);

  const bool keeps_blocks_;
  const size_t limit_;
  mutable BriefMutex mutex_;
  std::vector<Arena> arenas_;  // The one that was given back last is last.
  MemoryUsage usage_;
};

}  // namespace ferrule
