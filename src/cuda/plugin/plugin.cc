// What libferrule_cuda.so exports.
#include "core/source_digest.h"
#include "cuda/plugin/stream.h"

namespace ferrule::cuda {
namespace {

constexpr int kLeastMajorCapability = 8;

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

cudaDeviceProp find_gpu() {
  const auto absent = [](const std::string& reason) { return Error(ErrorCode::kUnsupported, reason); };
  int driver = 0;
  FERRULE_REQUIRE(cudaDriverGetVersion(&driver));
  if (driver == 0) throw absent("the NVIDIA driver is not installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver)
    throw absent("the NVIDIA driver is for CUDA " + version_text(driver) + ", and the plug-in needs " +
                 version_text(CUDART_VERSION));
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
    throw absent("the NVIDIA driver finds no GPU");
  require(status, "cudaGetDeviceCount");
  cudaDeviceProp properties{};
  FERRULE_REQUIRE(cudaGetDeviceProperties(&properties, OnOurDevice::kOrdinal));
  if (properties.major < kLeastMajorCapability)
    throw absent(std::string(properties.name) + " is older than compute capability 8.0");
  if (properties.memoryPoolsSupported == 0)
    throw absent(std::string(properties.name) + " has no stream-ordered memory here");
  return properties;
}

class CudaGpu final : public Gpu {
 public:
  std::string description() const override {
    return std::string(properties_.name) + ", " + std::to_string(properties_.totalGlobalMem >> 20) +
           " MiB, compute capability " + std::to_string(properties_.major) + "." + std::to_string(properties_.minor);
  }
  void* allocate(size_t bytes) override { return pool().allocate(bytes); }
  void release(void* memory) noexcept override { pool_->release(memory); }
  void wait_for_all_streams() override { pool().wait_for_users(); }
  std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) override {
    return make_gpu_stream(pool(), native_handle);
  }

 private:
  // Listing the devices makes no context, which would take hundreds of megabytes.
  MemoryPool& pool() {
    const std::scoped_lock lock(mutex_);
    if (!pool_) {
      const OnOurDevice device;
      pool_.emplace();
    }
    return *pool_;
  }

  cudaDeviceProp properties_ = find_gpu();
  std::mutex mutex_;
  std::optional<MemoryPool> pool_;
};

}  // namespace
}  // namespace ferrule::cuda

extern "C" FERRULE_API const char* ferrule_gpu_source_digest() { return ferrule::source_digest().data(); }
extern "C" FERRULE_API ferrule::cuda::Gpu* ferrule_open_gpu() { return new ferrule::cuda::CudaGpu; }
