#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace ferrule {

/// Every buffer starts on a cache line, which also suits the widest vectors.
inline constexpr size_t kBufferAlignment = 64;

/// Uninitialized, aligned host memory. A request beyond `available_memory()` is refused with kOutOfMemory.
class Buffer {
 public:
  Buffer() = default;
  /// From the heap, which recycles what is freed.
  explicit Buffer(size_t bytes);
  /// For memory that lives long and is read often. If it is large it comes in huge pages, which spare the TLB.
  static Buffer long_lived(size_t bytes);

  std::byte* data() const { return memory_.get(); }
  size_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Release {
    size_t bytes;
    bool mapped;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{0, false}};
};

/// Temporary memory that is handed out like a stack. It keeps its blocks, so a repeated pattern allocates only once.
class ScratchStack {
 public:
  struct Mark {
    size_t block = 0;
    size_t used = 0;
  };

  std::byte* allocate(size_t bytes);
  Mark mark() const { return top_; }
  /// Takes back everything that was allocated since `mark`.
  void release(Mark mark) { top_ = mark; }

 private:
  std::vector<Buffer> blocks_;
  Mark top_;
};

}  // namespace ferrule
