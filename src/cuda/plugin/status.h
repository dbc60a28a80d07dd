// The statuses and the handles of NVIDIA's libraries, as exceptions and owners.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <string>

#include "ferrule/error.h"

namespace ferrule::cuda {

[[noreturn]] inline void fail_in(const char* call, const char* reason, bool lacks_memory, bool is_unsupported) {
  const ErrorCode code = lacks_memory     ? ErrorCode::kOutOfMemory
                         : is_unsupported ? ErrorCode::kUnsupported
                                          : ErrorCode::kInternal;
  const std::string text = call;
  throw Error(code,
              (lacks_memory ? "the GPU is out of memory in " : "") + text.substr(0, text.find('(')) + ": " + reason);
}

inline void require(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a later launch would report it again.
  fail_in(call, cudaGetErrorString(status), status == cudaErrorMemoryAllocation,
          status == cudaErrorNoKernelImageForDevice);
}

inline void require(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_in(call, cublasLtGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED,
          status == CUBLAS_STATUS_NOT_SUPPORTED);
}

inline void require(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail_in(call, cudnnGetErrorString(status), status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
          CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED);
}

#define FERRULE_REQUIRE(call) ::ferrule::cuda::require((call), #call)

/// Destroying fails only after an error that has been reported, or while the process ends.
template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

/// Calls `create(&handle, arguments...)`.
template <class Owner, class Create, class... Arguments>
Owner created(const char* name, Create create, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  require(create(&handle, arguments...), name);
  return Owner(handle);
}

#define FERRULE_CREATE(Owner, create, ...) ::ferrule::cuda::created<Owner>(#create, create __VA_OPT__(, ) __VA_ARGS__)

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

inline Event make_event() { return FERRULE_CREATE(Event, cudaEventCreateWithFlags, cudaEventDisableTiming); }
inline OwnedStream make_cuda_stream() {
  return FERRULE_CREATE(OwnedStream, cudaStreamCreateWithFlags, cudaStreamNonBlocking);
}

/// The plug-in does not link the driver, so that it loads without one and can say so.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  FERRULE_REQUIRE(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION / 1000 * 1000, cudaEnableDefault));
  return reinterpret_cast<Function*>(function);
}

/// Makes a GPU the calling thread's, and then gives the caller's own back. Meanwhile the thread may allocate, and wait
/// for our streams, even if someone is capturing another.
class OnDevice {
 public:
  explicit OnDevice(int ordinal) {
    static const auto kGetContext = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    static const auto kSetContext = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    set_context_ = kSetContext;
    kGetContext(&previous_);
    FERRULE_REQUIRE(cudaSetDevice(ordinal));
    FERRULE_REQUIRE(cudaThreadExchangeStreamCaptureMode(&mode_));
  }
  ~OnDevice() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    set_context_(previous_);  // `cudaSetDevice` would make a context on GPU 0 for a thread that had none.
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  decltype(cuCtxSetCurrent)* set_context_;
  CUcontext previous_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The legacy stream also counts while a stream that it would wait for is captured.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  if (status == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    return true;
  }
  require(status, "cudaStreamIsCapturing");
  return capture != cudaStreamCaptureStatusNone;
}

}  // namespace ferrule::cuda
