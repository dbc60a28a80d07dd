#include "core/os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace ferrule::os {
namespace {

#ifdef __APPLE__
constexpr int kDiscard = MADV_FREE;
#else
constexpr int kDiscard = MADV_DONTNEED;
#endif

size_t align_up(size_t bytes, size_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }
size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }
size_t whole_pages(size_t bytes) { return align_up(bytes, page_size()); }

}  // namespace

// Maps more than is needed and trims both ends, since only aligned ranges get huge pages.
std::byte* map_huge_pages(size_t bytes) {
  const size_t length = whole_pages(bytes);
  void* mapping = mmap(nullptr, length + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = align_up(address, kHugePageBytes) - address;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePageBytes - lead);
#ifdef MADV_HUGEPAGE
  madvise(start, length, MADV_HUGEPAGE);
#endif
  return start;
}

void unmap_pages(std::byte* memory, size_t bytes) { munmap(memory, whole_pages(bytes)); }

void discard_pages(std::byte* memory, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const size_t lead = whole_pages(address) - address;
  if (lead < bytes) madvise(memory + lead, (bytes - lead) / page_size() * page_size(), kDiscard);
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace ferrule::os
