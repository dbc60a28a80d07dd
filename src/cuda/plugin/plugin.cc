// What libferrule_cuda.so exports.
#include "core/source_digest.h"
#include "cuda/plugin/stream.h"

namespace ferrule::cuda {
namespace {

constexpr int kLeastMajorCapability = 8;

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

Error absent(const std::string& reason) { return {ErrorCode::kUnsupported, reason}; }

int count_gpus() {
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
  return count;
}

cudaDeviceProp find_gpu(int ordinal) {
  cudaDeviceProp properties{};
  FERRULE_REQUIRE(cudaGetDeviceProperties(&properties, ordinal));
  if (properties.major < kLeastMajorCapability)
    throw absent(std::string(properties.name) + " is older than compute capability 8.0");
  if (properties.memoryPoolsSupported == 0)
    throw absent(std::string(properties.name) + " has no stream-ordered memory here");
  return properties;
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int ordinal) : ordinal_(ordinal), properties_(find_gpu(ordinal)) {}

  std::string description() const override {
    int driver = 0;
    FERRULE_REQUIRE(cudaDriverGetVersion(&driver));
    return std::string(properties_.name) + ", " + std::to_string(properties_.totalGlobalMem >> 20) +
           " MiB, compute capability " + std::to_string(properties_.major) + "." + std::to_string(properties_.minor) +
           ", a driver for CUDA " + version_text(driver) + ", cuBLASLt " + std::to_string(cublasLtGetVersion()) +
           ", cuDNN " + std::to_string(cudnnGetVersion());
  }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return shared().pool.allocate(bytes); }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return shared().pool.allocate_pinned(bytes); }
  void wait_for_all_streams() override { shared().pool.wait_for_users(); }
  void wait_for_device() override {
    const OnDevice device(ordinal_);
    FERRULE_REQUIRE(cudaDeviceSynchronize());
  }
  std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) override {
    return make_gpu_stream(shared(), native_handle);
  }

 private:
  // Listing the devices makes no context, which would take hundreds of megabytes.
  SharedByStreams& shared() {
    const std::scoped_lock lock(mutex_);
    if (!shared_) {
      const OnDevice device(ordinal_);
      shared_.emplace(ordinal_, 10 * properties_.major + properties_.minor);
    }
    return *shared_;
  }

  int ordinal_;
  cudaDeviceProp properties_;
  std::mutex mutex_;
  std::optional<SharedByStreams> shared_;
};

}  // namespace
}  // namespace ferrule::cuda

extern "C" FERRULE_API const char* ferrule_gpu_source_digest() { return ferrule::source_digest().data(); }
extern "C" FERRULE_API int ferrule_count_gpus() { return ferrule::cuda::count_gpus(); }
extern "C" FERRULE_API ferrule::cuda::Gpu* ferrule_open_gpu(int ordinal) { return new ferrule::cuda::CudaGpu(ordinal); }
