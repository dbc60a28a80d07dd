#include "eager/recycled_memory.h"

#include <algorithm>
#include <bit>
#include <list>
#include <map>

#include "core/buffer.h"
#include "core/os/brief_mutex.h"

namespace ferrule {
namespace {

// Eight sizes for each power of two, so that shapes which differ a little share blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 8, kBufferAlignment);
  return bytes > SIZE_MAX / 2 ? bytes : (bytes / step + 1) * step;
}

class Recycler {
 public:
  // Tensors may outlive every static object, so this is never destroyed.
  static Recycler& instance() {
    static Recycler& recycler = *new Recycler;
    return recycler;
  }

  std::shared_ptr<std::byte> take(size_t bytes) {
    const Blocks::iterator block = take_block(size_class(bytes));
    return {block->buffer.data(), [this, block](std::byte*) { give_back(block); }};
  }

 private:
  struct Block {
    Buffer buffer;
    uint64_t dropped_at = 0;
  };
  using Blocks = std::list<Block>;

  Blocks::iterator take_block(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    Blocks& idle = idle_[bytes];
    if (idle.empty()) {
      in_use_.push_front({Buffer::long_lived(bytes)});
    } else {
      in_use_.splice(in_use_.begin(), idle, idle.begin());  // The one that is likeliest to be in the cache.
      idle_bytes_ -= bytes;
    }
    peak_bytes_ = std::max(peak_bytes_, used_bytes_ += bytes);
    return in_use_.begin();
  }

  void give_back(Blocks::iterator block) {
    const std::scoped_lock lock(mutex_);
    const size_t bytes = block->buffer.size();
    block->dropped_at = ++clock_;
    Blocks& idle = idle_.at(bytes);
    idle.splice(idle.begin(), in_use_, block);
    used_bytes_ -= bytes;
    idle_bytes_ += bytes;
    // Blocks of different sizes are in use at different times, so the peak alone would not hold them all.
    while (idle_bytes_ > 2 * peak_bytes_) free_oldest();
  }

  void free_oldest() {
    const auto age = [](const auto& entry) {
      return entry.second.empty() ? UINT64_MAX : entry.second.back().dropped_at;
    };
    auto& [bytes, idle] = *std::ranges::min_element(idle_, {}, age);
    idle.pop_back();
    idle_bytes_ -= bytes;
  }

  BriefMutex mutex_;
  Blocks in_use_;
  std::map<size_t, Blocks> idle_;  // By size, the one dropped last first.
  size_t used_bytes_ = 0;
  size_t idle_bytes_ = 0;
  size_t peak_bytes_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> recycled_memory(size_t bytes) { return Recycler::instance().take(bytes); }

}  // namespace ferrule
