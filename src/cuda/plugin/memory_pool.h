#pragma once

#include <mutex>
#include <set>

#include "cuda/plugin/status.h"

namespace ferrule::cuda {

/// Stream-ordered memory that any of our streams may use. It is taken on a stream that never has other work, so that it
/// is ready at once, and given back on one that first waits for all the others.
class MemoryPool {
 public:
  MemoryPool();

  /// Null if there is too little.
  void* allocate(size_t bytes);
  void release(void* memory) noexcept;

  /// Both are for a stream that has, or no longer has, work that may use this memory.
  void add_user(cudaStream_t stream);
  void remove_user(cudaStream_t stream);
  void wait_for_users();

 private:
  void queue_behind_users();

  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  OwnedStream taking_ = make_cuda_stream();
  OwnedStream giving_ = make_cuda_stream();
  Event marker_ = make_event();
  std::mutex mutex_;
  std::multiset<cudaStream_t> users_;  // Two of our streams may stand for one of the caller's.
};

}  // namespace ferrule::cuda
