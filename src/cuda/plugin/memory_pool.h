#pragma once

#include <mutex>
#include <set>
#include <vector>

#include "cuda/plugin/status.h"

namespace ferrule::cuda {

/// Stream-ordered memory that any of our streams may use. It is taken on a stream that never has other work, so that it
/// is ready at once, and given back on one that first waits for all the others.
class MemoryPool {
 public:
  explicit MemoryPool(int ordinal);

  /// Each gives null if there is too little.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes);

  /// Both are for a stream that has, or no longer has, work that may use this memory.
  void add_user(cudaStream_t stream);
  void remove_user(cudaStream_t stream);
  void wait_for_users();

 private:
  /// Returns false if it had to pass one over, since an event would become a part of its capture. It needs the lock.
  bool queue_behind_users();
  /// Frees memory after the work of all users, or if one is being captured leaves that to a later call.
  void release(void* memory, bool is_pinned) noexcept;

  int ordinal_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  OwnedStream taking_ = make_cuda_stream();
  OwnedStream giving_ = make_cuda_stream();
  Event marker_ = make_event();
  std::mutex mutex_;
  std::vector<std::pair<void*, bool>> released_;
  std::multiset<cudaStream_t> users_;  // Two of our streams may stand for one of the caller's.
};

}  // namespace ferrule::cuda
