#pragma once

#include <cstddef>

namespace ferrule::os {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

/// Fresh memory that the system is asked to back with huge pages, or null if it refuses.
std::byte* map_huge_pages(size_t bytes);
void unmap_pages(std::byte* memory, size_t bytes);

/// Gives the whole pages within some memory back to the system. What they hold afterwards is undefined.
void discard_pages(std::byte* memory, size_t bytes);

/// Gives the free pages of the heap back to the system, which the allocator seldom does by itself.
void trim_heap();

}  // namespace ferrule::os
