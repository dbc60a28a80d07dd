#include "cuda/plugin/memory_pool.h"

#include <limits>
#include <utility>

namespace ferrule::cuda {

MemoryPool::MemoryPool(int ordinal) : ordinal_(ordinal) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  pool_ = FERRULE_CREATE(decltype(pool_), cudaMemPoolCreate, &properties);
  // By default a pool gives its free memory back at every wait, and may make an allocation wait for pending work.
  uint64_t keep_all = std::numeric_limits<uint64_t>::max();
  int off = 0;
  FERRULE_REQUIRE(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolAttrReleaseThreshold, &keep_all));
  FERRULE_REQUIRE(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolReuseAllowInternalDependencies, &off));
}

std::shared_ptr<std::byte> MemoryPool::allocate(size_t bytes) {
  const OnDevice device(ordinal_);
  void* memory = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), taking_.get());
  if (status == cudaErrorMemoryAllocation) {
    // What has been released may still be waiting for its last users.
    cudaGetLastError();
    FERRULE_REQUIRE(cudaStreamSynchronize(giving_.get()));
    FERRULE_REQUIRE(cudaMemPoolTrimTo(pool_.get(), 0));
    status = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), taking_.get());
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  require(status, "cudaMallocFromPoolAsync");
  FERRULE_REQUIRE(cudaStreamSynchronize(taking_.get()));
  return {static_cast<std::byte*>(memory), [this](void* unused) { release(unused, /*is_pinned=*/false); }};
}

std::shared_ptr<std::byte> MemoryPool::allocate_pinned(size_t bytes) {
  const OnDevice device(ordinal_);
  void* memory = nullptr;
  if (cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return {static_cast<std::byte*>(memory), [this](void* unused) { release(unused, /*is_pinned=*/true); }};
}

bool MemoryPool::queue_behind_users() {
  bool has_all = true;
  for (cudaStream_t user : users_) {
    if (is_capturing(user)) {
      has_all = false;
      continue;
    }
    FERRULE_REQUIRE(cudaEventRecord(marker_.get(), user));
    FERRULE_REQUIRE(cudaStreamWaitEvent(giving_.get(), marker_.get(), 0));
  }
  return has_all;
}

void MemoryPool::wait_for_users() {
  const OnDevice device(ordinal_);
  {
    const std::scoped_lock lock(mutex_);
    queue_behind_users();
  }
  FERRULE_REQUIRE(cudaStreamSynchronize(giving_.get()));
}

void MemoryPool::release(void* memory, bool is_pinned) noexcept {
  try {
    const OnDevice device(ordinal_);
    std::unique_lock lock(mutex_);
    released_.emplace_back(memory, is_pinned);
    if (!queue_behind_users()) return;
    const auto due = std::exchange(released_, {});
    lock.unlock();
    for (const auto& [block, is_on_host] : due) {
      if (is_on_host) FERRULE_REQUIRE(cudaStreamSynchronize(giving_.get()));
      FERRULE_REQUIRE(is_on_host ? cudaFreeHost(block) : cudaFreeAsync(block, giving_.get()));
    }
  } catch (const std::exception&) {
    return;  // The process is ending, or the context has an error that every later call reports.
  }
}

void MemoryPool::add_user(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  users_.insert(stream);
}

void MemoryPool::remove_user(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  users_.erase(users_.find(stream));
}

}  // namespace ferrule::cuda
