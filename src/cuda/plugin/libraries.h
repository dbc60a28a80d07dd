// Runs the calls of library_calls.h. Each form is planned when it is first met, which is never while recording.
#pragma once

#include "cuda/gpu.h"
#include "cuda/plugin/status.h"

namespace ferrule::cuda {

/// Where a call runs. Calls on one stream follow each other, so they share its workspace.
struct CallSite {
  static constexpr size_t kWorkspaceBytes = size_t{64} << 20;

  cudaStream_t stream;
  void* workspace;
};

struct FreeInOrder {
  cudaStream_t stream;

  void operator()(void* memory) const { cudaFreeAsync(memory, stream); }
};
/// Memory for the work of one call. Taking it is allowed while recording too.
using CallMemory = std::unique_ptr<void, FreeInOrder>;

inline CallMemory allocate_for_call(size_t bytes, cudaStream_t stream) {
  void* memory = nullptr;
  if (bytes > 0) FERRULE_REQUIRE(cudaMallocAsync(&memory, bytes, stream));
  return {memory, FreeInOrder{stream}};
}

/// The libraries' fast kernels load 16 bytes at a time, and a caller's tensor or a slice may start anywhere. Such an
/// operand goes through a copy.
class AlignedOperand {
 public:
  AlignedOperand(void* data, size_t bytes, cudaStream_t stream)
      : data_(data),
        bytes_(bytes),
        stream_(stream),
        copy_(allocate_for_call(reinterpret_cast<uintptr_t>(data) % 16 == 0 ? 0 : bytes, stream)) {
    if (copy_) FERRULE_REQUIRE(cudaMemcpyAsync(copy_.get(), data, bytes, cudaMemcpyDeviceToDevice, stream));
  }

  void* get() const { return copy_ ? copy_.get() : data_; }
  void write_back() const {
    if (copy_) FERRULE_REQUIRE(cudaMemcpyAsync(data_, copy_.get(), bytes_, cudaMemcpyDeviceToDevice, stream_));
  }

 private:
  void* data_;
  size_t bytes_;
  cudaStream_t stream_;
  CallMemory copy_;
};

/// Bounds what a stream keeps for ever new shapes. A recording does not need its plans.
inline constexpr size_t kMostPlans = 4096;

class ProductRunner {
 public:
  virtual ~ProductRunner() = default;
  virtual void run(const GemmCall& product, const CallSite& site) = 0;
};
std::unique_ptr<ProductRunner> make_product_runner();

class WindowRunner {
 public:
  virtual ~WindowRunner() = default;
  virtual void run(const Convolution& convolution, const CallSite& site) = 0;
  virtual void run(const Pooling& pooling, const CallSite& site) = 0;
};
std::unique_ptr<WindowRunner> make_window_runner();

}  // namespace ferrule::cuda
