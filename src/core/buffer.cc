#include "core/buffer.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "core/check.h"
#include "core/cpu_info.h"

namespace ferrule {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t align_up(size_t bytes, size_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

// Linux would grant an impossible request, and kill the process once the pages were touched.
void refuse_if_impossible(size_t bytes) {
  // Finding out reads several files, which a small model would notice in its start-up.
  constexpr size_t kAlwaysPossible = size_t{64} << 20;
  if (bytes > kAlwaysPossible && bytes > available_memory()) {
    fail(ErrorCode::kOutOfMemory, "cannot allocate {} bytes: this process can have only {}", bytes, available_memory());
  }
}

[[noreturn]] void out_of_memory(size_t bytes) { fail(ErrorCode::kOutOfMemory, "cannot allocate {} bytes", bytes); }

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }
size_t whole_pages(size_t bytes) { return align_up(bytes, page_size()); }

// Maps more than is needed and trims both ends, since only aligned ranges get huge pages.
std::byte* map_huge_pages(size_t bytes) {
  const size_t length = whole_pages(bytes);
  void* mapping = mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) out_of_memory(bytes);
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = align_up(address, kHugePage) - address;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePage - lead);
  madvise(start, length, MADV_HUGEPAGE);
  return start;
}

}  // namespace

Buffer::Buffer(size_t bytes) {
  refuse_if_impossible(bytes);
  void* memory = ::operator new(std::max<size_t>(bytes, 1), std::align_val_t{kBufferAlignment}, std::nothrow);
  if (memory == nullptr) out_of_memory(bytes);
  memory_ = {static_cast<std::byte*>(memory), Release{bytes, false}};
}

Buffer Buffer::long_lived(size_t bytes) {
  if (bytes < kHugePage) return Buffer(bytes);
  refuse_if_impossible(bytes);
  Buffer buffer;
  buffer.memory_ = {map_huge_pages(bytes), Release{bytes, true}};
  return buffer;
}

void Buffer::Release::operator()(std::byte* memory) const {
  if (mapped) {
    munmap(memory, whole_pages(bytes));
  } else {
    ::operator delete(memory, std::align_val_t{kBufferAlignment});
  }
}

void discard_pages(std::byte* memory, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const size_t lead = whole_pages(address) - address;
  if (lead < bytes) madvise(memory + lead, (bytes - lead) / page_size() * page_size(), MADV_DONTNEED);
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::byte* ScratchStack::allocate(size_t bytes) {
  constexpr size_t kSmallestBlock = size_t{64} << 10;
  refuse_if_impossible(bytes);
  bytes = align_up(bytes, kBufferAlignment);
  if (top_.used > 0 && top_.used + bytes > blocks_[top_.block].size()) top_ = {top_.block + 1, 0};
  if (top_.block == blocks_.size()) blocks_.emplace_back();
  Buffer& block = blocks_[top_.block];
  if (top_.used == 0 && block.size() < std::max<size_t>(bytes, 1)) block = Buffer(std::max(bytes, kSmallestBlock));
  std::byte* memory = block.data() + top_.used;
  top_.used += bytes;
  return memory;
}

}  // namespace ferrule
