#include "cuda/plugin/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/plugin/launch.h"
#include "cuda/plugin/libraries.h"

namespace ferrule::cuda {
namespace {

using Pinned = Owned<void*, cudaFreeHost>;

Pinned make_pinned(size_t bytes, unsigned flags) {
  void* memory = nullptr;
  FERRULE_REQUIRE(cudaHostAlloc(&memory, bytes, flags));
  return Pinned(memory);
}

// Pinned slots, used in turn, through which a copy to the device returns without waiting for the stream.
class Staging {
 public:
  void upload(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream) {
    for (size_t done = 0; done < bytes; done += kSlotBytes) {
      const size_t slot = next_++ % kSlots;
      const size_t count = std::min(kSlotBytes, bytes - done);
      std::byte* const pinned = static_cast<std::byte*>(memory_.get()) + slot * kSlotBytes;
      Event& drained = drained_.at(slot);
      if (!drained) drained = make_event();
      FERRULE_REQUIRE(cudaEventSynchronize(drained.get()));
      std::memcpy(pinned, source + done, count);
      FERRULE_REQUIRE(cudaMemcpyAsync(target + done, pinned, count, cudaMemcpyHostToDevice, stream));
      FERRULE_REQUIRE(cudaEventRecord(drained.get(), stream));
    }
  }

 private:
  static constexpr size_t kSlots = 16;
  static constexpr size_t kSlotBytes = size_t{256} << 10;

  Pinned memory_ = make_pinned(kSlots * kSlotBytes, cudaHostAllocDefault);
  std::array<Event, kSlots> drained_;
  size_t next_ = 0;
};

struct CudaGraph final : GpuStream::Recording {
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
};

class CudaStream final : public GpuStream {
 public:
  CudaStream(MemoryPool& pool, std::optional<void*> native_handle)
      : pool_(pool),
        owned_(native_handle ? nullptr : make_cuda_stream()),
        stream_(native_handle ? static_cast<cudaStream_t>(*native_handle) : owned_.get()) {
    // Other threads refer to a stream, when they free memory.
    if (stream_ == cudaStreamPerThread)
      throw Error(ErrorCode::kInvalidArgument,
                  "cudaStreamPerThread is another stream in each thread; make a stream instead");
  }

  ~CudaStream() override {
    const cudaError_t status = is_busy_ ? cudaStreamSynchronize(stream_) : cudaEventQuery(marker_.get());
    if (is_busy_) pool_.remove_user(stream_);
    if (workspace_) pool_.release(workspace_);
    // A static object may outlive the libraries' own state, and their handles must then be left alone.
    if (status == cudaErrorCudartUnloading) {
      [[maybe_unused]] const auto abandoned = std::pair(products_.release(), windows_.release());
    }
  }

  void upload(void* target, const void* source, size_t bytes) override {
    const OnOurDevice device;
    if (!staging_) staging_.emplace();
    staging_->upload(static_cast<std::byte*>(target), static_cast<const std::byte*>(source), bytes, for_work());
  }
  void download(void* target, const void* source, size_t bytes) override {
    const OnOurDevice device;
    FERRULE_REQUIRE(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, for_work()));
  }
  void copy(void* target, const void* source, size_t bytes) override {
    const OnOurDevice device;
    FERRULE_REQUIRE(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, for_work()));
  }

  void launch(const KernelLaunch& kernel) override {
    const OnOurDevice device;
    FERRULE_REQUIRE(launch_kernel(kernel, fault_on_device(), for_work()));
  }
  void launch(const GemmCall& product) override {
    const OnOurDevice device;
    if (!products_) products_ = make_product_runner();
    products_->run(product, site());
  }
  void launch(const Convolution& convolution) override { launch_window(convolution); }
  void launch(const Pooling& pooling) override { launch_window(pooling); }

  // A stream of its own is captured: the caller's may be the legacy one, which cannot be, and the pool goes on
  // recording events on this one meanwhile.
  void begin_recording() override {
    const OnOurDevice device;
    if (!captured_) captured_ = make_cuda_stream();
    FERRULE_REQUIRE(cudaStreamBeginCapture(captured_.get(), cudaStreamCaptureModeRelaxed));
    is_recording_ = true;
  }

  std::unique_ptr<Recording> end_recording() override {
    const OnOurDevice device;
    is_recording_ = false;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    const bool is_whole = cudaStreamEndCapture(captured_.get(), &graph) == cudaSuccess;
    const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
    if (!is_whole || cudaGraphInstantiate(&executable, graph, 0) != cudaSuccess) {
      cudaGetLastError();
      return nullptr;
    }
    auto recording = std::make_unique<CudaGraph>();
    recording->executable.reset(executable);
    return recording;
  }

  void replay(const Recording& recording) override {
    const OnOurDevice device;
    FERRULE_REQUIRE(cudaGraphLaunch(static_cast<const CudaGraph&>(recording).executable.get(), for_work()));
  }

  void hold_up(GpuStream& other) override {
    const OnOurDevice device;
    FERRULE_REQUIRE(cudaEventRecord(marker_.get(), stream_));
    FERRULE_REQUIRE(cudaStreamWaitEvent(static_cast<CudaStream&>(other).stream_, marker_.get(), 0));
  }

  void synchronize() override {
    const OnOurDevice device;
    FERRULE_REQUIRE(cudaStreamSynchronize(stream_));
    if (std::exchange(is_busy_, false)) pool_.remove_user(stream_);
  }

  bool take_fault() override { return fault_ && std::exchange(fault(), 0) != 0; }
  void* native_handle() override { return stream_; }

 private:
  int& fault() { return *static_cast<int*>(fault_.get()); }

  int* fault_on_device() {
    if (!fault_) {
      fault_ = make_pinned(sizeof(int), cudaHostAllocMapped);
      fault() = 0;
    }
    if (fault_on_device_ == nullptr) FERRULE_REQUIRE(cudaHostGetDevicePointer(&fault_on_device_, fault_.get(), 0));
    return static_cast<int*>(fault_on_device_);
  }

  cudaStream_t for_work() {
    if (is_recording_) return captured_.get();
    if (!is_busy_) pool_.add_user(stream_);
    is_busy_ = true;
    return stream_;
  }

  CallSite site() {
    if (workspace_ == nullptr) workspace_ = pool_.allocate(CallSite::kWorkspaceBytes);
    if (workspace_ == nullptr) throw Error(ErrorCode::kOutOfMemory, "the GPU has no memory for a stream's workspace");
    return {for_work(), workspace_};
  }

  template <class Call>
  void launch_window(const Call& call) {
    const OnOurDevice device;
    if (!windows_) windows_ = make_window_runner();
    windows_->run(call, site());
  }

  MemoryPool& pool_;
  OwnedStream owned_;
  cudaStream_t stream_;
  OwnedStream captured_;
  Event marker_ = make_event();
  bool is_busy_ = false;
  bool is_recording_ = false;
  // Each is made when it is first needed. cuDNN takes a while to start.
  Pinned fault_;
  void* fault_on_device_ = nullptr;
  void* workspace_ = nullptr;
  std::optional<Staging> staging_;
  std::unique_ptr<ProductRunner> products_;
  std::unique_ptr<WindowRunner> windows_;
};

}  // namespace

std::unique_ptr<GpuStream> make_gpu_stream(MemoryPool& pool, std::optional<void*> native_handle) {
  const OnOurDevice device;
  return std::make_unique<CudaStream>(pool, native_handle);
}

}  // namespace ferrule::cuda
