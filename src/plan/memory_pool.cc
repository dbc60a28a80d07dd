#include "plan/memory_pool.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/check.h"
#include "core/device_driver.h"
#include "core/os/memory.h"

namespace ferrule {

MemoryPool::Block MemoryPool::take(Device device, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const size_t room = limit_ - usage_.in_use;
  if (bytes > room) {
    fail(ErrorCode::kOutOfMemory, "the run needs {} bytes for its activations, but the memory limit is {}{}", bytes,
         limit_, usage_.in_use > 0 ? format_text(", of which {} are in use", usage_.in_use) : "");
  }
  // Only the CPU can take back a part of an arena.
  const bool may_be_larger = !has_limit() || device.is_cpu();
  const auto fitting = std::find_if(arenas_.rbegin(), arenas_.rend(), [&](const Arena& arena) {
    return arena.is_idle_on(device) && (may_be_larger ? arena.reserved_bytes >= bytes : arena.reserved_bytes == bytes);
  });
  Arena& arena = fitting != arenas_.rend() ? *fitting : add_arena(device, bytes);
  const size_t lent = arena.lent_bytes.emplace(has_limit() ? bytes : arena.reserved_bytes);
  usage_.in_use += lent;
  return {device, lent, arena.memory.get()};
}

MemoryPool::Arena& MemoryPool::add_arena(Device device, size_t bytes) {
  // The new arena replaces one that it has outgrown. Shapes that grow once tend to grow again, and pages that are never
  // touched cost nothing.
  const auto outgrown = std::ranges::find_if(arenas_, [&](const Arena& arena) { return arena.is_idle_on(device); });
  if (outgrown != arenas_.end()) {
    if (!has_limit() && device.is_cpu()) bytes += outgrown->reserved_bytes / 2;
    free_arena(outgrown);
  }
  while (bytes > limit_ - usage_.reserved) make_room();
  Arena& arena = arenas_.emplace_back(Arena{device, DeviceDriver::of(device).allocate(bytes), bytes});
  usage_.reserved += bytes;
  usage_.peak = std::max(usage_.peak, usage_.reserved);
  ++usage_.allocations;
  return arena;
}

void MemoryPool::make_room() {
  const auto idle = std::ranges::find(arenas_, std::optional<size_t>(), &Arena::lent_bytes);
  if (idle != arenas_.end()) return free_arena(idle);
  for (Arena& arena : arenas_) {
    const size_t spare = arena.reserved_bytes - arena.lent_bytes.value_or(0);
    arena.reserved_bytes -= spare;
    usage_.reserved -= spare;
    os::discard_pages(arena.memory.get() + arena.reserved_bytes, spare);
  }
}

void MemoryPool::give_back(const Block& block) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto arena =
      std::ranges::find_if(arenas_, [&](const Arena& each) { return each.memory.get() == block.memory; });
  usage_.in_use -= block.bytes;
  arena->lent_bytes.reset();
  if (!keeps_blocks_) return free_arena(arena);
  std::rotate(arena, arena + 1, arenas_.end());
}

void MemoryPool::free_arena(std::vector<Arena>::iterator arena) {
  usage_.reserved -= arena->reserved_bytes;
  arenas_.erase(arena);
}

MemoryUsage MemoryPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

size_t MemoryPool::trim() {
  const std::scoped_lock lock(mutex_);
  const size_t before = usage_.reserved;
  while (usage_.reserved > usage_.in_use) make_room();
  return before - usage_.reserved;
}

}  // namespace ferrule
