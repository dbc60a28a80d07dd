#include "runtime/memory_pool.h"

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "core/device_driver.h"

namespace ferrule {

MemoryPool::Block MemoryPool::take(Device device, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const size_t room = limit_ - usage_.in_use;
  if (bytes > room) {
    fail(ErrorCode::kOutOfMemory, "the run needs {} bytes for its activations, but the memory limit is {}{}", bytes,
         limit_, usage_.in_use > 0 ? format_text(", of which {} are in use", usage_.in_use) : "");
  }
  Block block{device, bytes};
  const auto fitting = std::find_if(idle_.rbegin(), idle_.rend(),
                                    [&](const Block& idle) { return idle.device == device && idle.bytes >= bytes; });
  if (fitting != idle_.rend()) {
    block = std::move(*fitting);
    idle_.erase(std::next(fitting).base());
  } else {
    // The new block replaces one that it has outgrown. Shapes that grow once tend to grow again, and pages that are
    // never touched cost nothing.
    if (const auto outgrown = std::ranges::find(idle_, device, &Block::device); outgrown != idle_.end()) {
      if (limit_ == SIZE_MAX && device.is_cpu()) block.bytes += outgrown->bytes / 2;
      free_idle(outgrown);
    }
    while (block.bytes > limit_ - usage_.reserved) free_idle(idle_.begin());
    idle_.reserve(idle_.size() + blocks_in_use_ + 1);  // So that giving back cannot fail.
    block.memory = DeviceDriver::of(device).allocate(block.bytes);
    usage_.reserved += block.bytes;
    usage_.peak = std::max(usage_.peak, usage_.reserved);
    ++usage_.allocations;
  }
  usage_.in_use += block.bytes;
  ++blocks_in_use_;
  return block;
}

void MemoryPool::give_back(Block block) noexcept {
  const std::scoped_lock lock(mutex_);
  usage_.in_use -= block.bytes;
  --blocks_in_use_;
  idle_.push_back(std::move(block));
  if (!keeps_blocks_) free_idle(idle_.begin());
}

void MemoryPool::free_idle(std::vector<Block>::iterator block) {
  usage_.reserved -= block->bytes;
  idle_.erase(block);
}

MemoryUsage MemoryPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

size_t MemoryPool::trim() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  return std::exchange(usage_.reserved, usage_.in_use) - usage_.in_use;
}

}  // namespace ferrule
