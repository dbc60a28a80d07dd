#include "core/buffer.h"

#include <algorithm>
#include <new>

#include "core/check.h"
#include "core/integer_math.h"
#include "core/os/cpu_info.h"
#include "core/os/memory.h"

namespace ferrule {
namespace {

// Linux would grant an impossible request, and kill the process once the pages were touched.
void refuse_if_impossible(size_t bytes) {
  // Finding out reads several files, which a small model would notice in its start-up.
  constexpr size_t kAlwaysPossible = size_t{64} << 20;
  if (bytes > kAlwaysPossible && bytes > available_memory()) {
    fail(ErrorCode::kOutOfMemory, "cannot allocate {} bytes: this process can have only {}", bytes, available_memory());
  }
}

[[noreturn]] void out_of_memory(size_t bytes) { fail(ErrorCode::kOutOfMemory, "cannot allocate {} bytes", bytes); }

}  // namespace

Buffer::Buffer(size_t bytes) {
  refuse_if_impossible(bytes);
  void* memory = ::operator new(std::max<size_t>(bytes, 1), std::align_val_t{kBufferAlignment}, std::nothrow);
  if (memory == nullptr) out_of_memory(bytes);
  memory_ = {static_cast<std::byte*>(memory), Release{bytes, false}};
}

Buffer Buffer::long_lived(size_t bytes) {
  if (bytes < os::kHugePageBytes) return Buffer(bytes);
  refuse_if_impossible(bytes);
  Buffer buffer;
  buffer.memory_ = {os::map_huge_pages(bytes), Release{bytes, true}};
  if (buffer.memory_ == nullptr) out_of_memory(bytes);
  return buffer;
}

void Buffer::Release::operator()(std::byte* memory) const {
  if (mapped) {
    os::unmap_pages(memory, bytes);
  } else {
    ::operator delete(memory, std::align_val_t{kBufferAlignment});
  }
}

std::byte* ScratchStack::allocate(size_t bytes) {
  constexpr size_t kSmallestBlock = size_t{64} << 10;
  refuse_if_impossible(bytes);
  bytes = static_cast<size_t>(round_up(static_cast<int64_t>(bytes), kBufferAlignment));
  if (top_.used > 0 && top_.used + bytes > blocks_[top_.block].size()) top_ = {top_.block + 1, 0};
  if (top_.block == blocks_.size()) blocks_.emplace_back();
  Buffer& block = blocks_[top_.block];
  if (top_.used == 0 && block.size() < std::max<size_t>(bytes, 1)) block = Buffer(std::max(bytes, kSmallestBlock));
  std::byte* memory = block.data() + top_.used;
  top_.used += bytes;
  return memory;
}

}  // namespace ferrule
