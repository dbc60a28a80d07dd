#include "cuda/plugin/memory_pool.h"

#include <limits>

namespace ferrule::cuda {

MemoryPool::MemoryPool() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = OnOurDevice::kOrdinal;
  pool_ = FERRULE_CREATE(decltype(pool_), cudaMemPoolCreate, &properties);
  // By default a pool gives its free memory back at every wait, and may make an allocation wait for pending work.
  uint64_t keep_all = std::numeric_limits<uint64_t>::max();
  int off = 0;
  FERRULE_REQUIRE(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolAttrReleaseThreshold, &keep_all));
  FERRULE_REQUIRE(cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolReuseAllowInternalDependencies, &off));
}

void* MemoryPool::allocate(size_t bytes) {
  const OnOurDevice device;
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
  return memory;
}

void MemoryPool::queue_behind_users() {
  const std::scoped_lock lock(mutex_);
  for (cudaStream_t user : users_) {
    FERRULE_REQUIRE(cudaEventRecord(marker_.get(), user));
    FERRULE_REQUIRE(cudaStreamWaitEvent(giving_.get(), marker_.get(), 0));
  }
}

void MemoryPool::wait_for_users() {
  const OnOurDevice device;
  queue_behind_users();
  FERRULE_REQUIRE(cudaStreamSynchronize(giving_.get()));
}

void MemoryPool::release(void* memory) noexcept {
  try {
    const OnOurDevice device;
    queue_behind_users();
    FERRULE_REQUIRE(cudaFreeAsync(memory, giving_.get()));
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
