#include "core/os/memory.h"

#include <cstdint>

#include "core/os/windows/api.h"

namespace ferrule::os {

// Large pages need a privilege that few accounts have, so these are ordinary ones.
std::byte* map_huge_pages(size_t bytes) {
  return static_cast<std::byte*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void unmap_pages(std::byte* memory, size_t /*bytes*/) { VirtualFree(memory, 0, MEM_RELEASE); }

void discard_pages(std::byte* memory, size_t bytes) {
  constexpr size_t kPageBytes = 4096;
  const size_t lead = (kPageBytes - reinterpret_cast<uintptr_t>(memory) % kPageBytes) % kPageBytes;
  if (lead + kPageBytes > bytes) return;
  const size_t length = (bytes - lead) / kPageBytes * kPageBytes;
  VirtualAlloc(memory + lead, length, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(memory + lead, length);
}

void trim_heap() { HeapCompact(GetProcessHeap(), 0); }

}  // namespace ferrule::os
