#include "cuda/plugin/stream.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "cuda/plugin/launch.h"

namespace ferrule::cuda {
namespace {

using Memory = std::shared_ptr<std::byte>;
using Plans = std::set<std::shared_ptr<const void>>;

Memory required(Memory memory, const char* purpose) {
  if (!memory) throw Error(ErrorCode::kOutOfMemory, std::string("there is no memory for a stream's ") + purpose);
  return memory;
}

// Pinned slots, used in turn, through which a copy to the device returns without waiting for the stream.
class Staging {
 public:
  explicit Staging(MemoryPool& pool) : memory_(required(pool.allocate_pinned(kSlots * kSlotBytes), "uploads")) {}

  void upload(std::byte* target, const std::byte* source, size_t bytes, cudaStream_t stream) {
    for (size_t done = 0; done < bytes; done += kSlotBytes) {
      const size_t slot = next_++ % kSlots;
      const size_t count = std::min(kSlotBytes, bytes - done);
      std::byte* const pinned = memory_.get() + slot * kSlotBytes;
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

  Memory memory_;
  std::array<Event, kSlots> drained_;
  size_t next_ = 0;
};

struct CudaGraph final : GpuStream::Recording {
  explicit CudaGraph(int ordinal) : ordinal(ordinal) {}

  void redirect_copy(size_t number, void* target, const void* source, size_t bytes) override {
    const OnDevice device(ordinal);
    FERRULE_REQUIRE(cudaGraphExecMemcpyNodeSetParams1D(executable.get(), copies.at(number), target, source, bytes,
                                                       cudaMemcpyDeviceToDevice));
  }

  int ordinal;
  Plans plans;
  Owned<cudaGraph_t, cudaGraphDestroy> graph;  // The nodes are its own.
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  std::vector<cudaGraphNode_t> copies;
};

class CudaStream final : public GpuStream {
 public:
  CudaStream(SharedByStreams& gpu, std::optional<void*> native_handle)
      : gpu_(gpu),
        owned_(native_handle ? nullptr : make_cuda_stream()),
        stream_(native_handle ? static_cast<cudaStream_t>(*native_handle) : owned_.get()) {
    // Other threads refer to a stream, when they free memory.
    if (stream_ == cudaStreamPerThread)
      throw Error(ErrorCode::kInvalidArgument,
                  "cudaStreamPerThread is another stream in each thread; make a stream instead");
    int ordinal = gpu.ordinal;
    if (!is_capturing(stream_)) FERRULE_REQUIRE(cudaStreamGetDevice(stream_, &ordinal));
    if (ordinal != gpu.ordinal) {
      throw Error(ErrorCode::kInvalidArgument,
                  "the stream is on GPU " + std::to_string(ordinal) + ", not on GPU " + std::to_string(gpu.ordinal));
    }
  }

  ~CudaStream() override {
    try {
      if (is_busy_ && !is_being_captured()) synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to ask for that work.
    }
    if (is_busy_) gpu_.pool.remove_user(stream_);
  }

  void upload(void* target, const void* source, size_t bytes) override {
    if (recording_) return move(target, source, bytes, cudaMemcpyHostToDevice);
    const OnDevice device(gpu_.ordinal);
    if (!staging_) staging_.emplace(gpu_.pool);
    staging_->upload(static_cast<std::byte*>(target), static_cast<const std::byte*>(source), bytes, for_work());
  }
  void download(void* target, const void* source, size_t bytes) override {
    move(target, source, bytes, cudaMemcpyDeviceToHost);
  }
  void copy(void* target, const void* source, size_t bytes) override {
    move(target, source, bytes, cudaMemcpyDeviceToDevice);
    if (recording_) recording_->copies.push_back(last_captured_node());
  }

  void launch(const KernelLaunch& kernel) override {
    const OnDevice device(gpu_.ordinal);
    FERRULE_REQUIRE(launch_kernel(kernel, fault_on_device(), for_work()));
  }

  bool try_launch(const LibraryCall& call) override {
    const OnDevice device(gpu_.ordinal);
    if (!workspace_ && !std::holds_alternative<ChainCall>(call))
      workspace_ = required(gpu_.pool.allocate(CallSite::kWorkspaceBytes), "workspace");
    std::shared_ptr<const void> plan;
    if (!gpu_.libraries.try_launch(call, {for_work(), workspace_.get(), cudnn_handle_, plan})) return false;
    (recording_ ? recording_->plans : is_capturing(stream_) ? captured_plans_ : running_plans_).insert(std::move(plan));
    return true;
  }

  // A stream of its own is captured: the caller's may be the legacy one, which cannot be, and the pool goes on
  // recording events on this one meanwhile.
  void begin_recording() override {
    const OnDevice device(gpu_.ordinal);
    if (!recorder_) recorder_ = make_cuda_stream();
    auto recording = std::make_unique<CudaGraph>(gpu_.ordinal);
    FERRULE_REQUIRE(cudaStreamBeginCapture(recorder_.get(), cudaStreamCaptureModeRelaxed));
    recording_ = std::move(recording);
  }

  std::unique_ptr<Recording> end_recording() override {
    std::unique_ptr<CudaGraph> recording = std::move(recording_);
    const OnDevice device(gpu_.ordinal);
    cudaGraph_t graph = nullptr;
    FERRULE_REQUIRE(cudaStreamEndCapture(recorder_.get(), &graph));
    recording->graph.reset(graph);
    recording->executable = FERRULE_CREATE(decltype(recording->executable), cudaGraphInstantiateWithFlags, graph, 0);
    return recording;
  }

  void replay(const Recording& recording) override {
    const OnDevice device(gpu_.ordinal);
    FERRULE_REQUIRE(cudaGraphLaunch(static_cast<const CudaGraph&>(recording).executable.get(), for_work()));
  }

  double time_replay(const Recording& recording) override {
    const OnDevice device(gpu_.ordinal);
    const Event start = FERRULE_CREATE(Event, cudaEventCreateWithFlags, cudaEventDefault);
    const Event end = FERRULE_CREATE(Event, cudaEventCreateWithFlags, cudaEventDefault);
    FERRULE_REQUIRE(cudaEventRecord(start.get(), stream_));
    replay(recording);
    FERRULE_REQUIRE(cudaEventRecord(end.get(), stream_));
    FERRULE_REQUIRE(cudaEventSynchronize(end.get()));
    float milliseconds = 0;
    FERRULE_REQUIRE(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
    return milliseconds / 1e3;
  }

  bool is_being_captured() override {
    const OnDevice device(gpu_.ordinal);
    return is_capturing(stream_);
  }

  void hold_up(GpuStream& other) override {
    const OnDevice device(gpu_.ordinal);
    FERRULE_REQUIRE(cudaEventRecord(marker_.get(), stream_));
    FERRULE_REQUIRE(cudaStreamWaitEvent(static_cast<CudaStream&>(other).stream_, marker_.get(), 0));
  }

  void synchronize() override {
    const OnDevice device(gpu_.ordinal);
    FERRULE_REQUIRE(cudaStreamSynchronize(stream_));
    if (std::exchange(is_busy_, false)) gpu_.pool.remove_user(stream_);
    running_plans_.clear();
  }

  bool take_fault() override { return fault_ && std::exchange(fault(), 0) != 0; }
  void* native_handle() override { return stream_; }

 private:
  int& fault() { return *reinterpret_cast<int*>(fault_.get()); }

  int* fault_on_device() {
    if (!fault_) {
      fault_ = required(gpu_.pool.allocate_pinned(sizeof(int)), "errors");
      fault() = 0;
    }
    if (fault_on_device_ == nullptr) FERRULE_REQUIRE(cudaHostGetDevicePointer(&fault_on_device_, fault_.get(), 0));
    return static_cast<int*>(fault_on_device_);
  }

  cudaStream_t for_work() {
    if (recording_) return recorder_.get();
    if (!is_busy_) gpu_.pool.add_user(stream_);
    is_busy_ = true;
    return stream_;
  }

  void move(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    const OnDevice device(gpu_.ordinal);
    FERRULE_REQUIRE(cudaMemcpyAsync(target, source, bytes, kind, for_work()));
  }

  cudaGraphNode_t last_captured_node() {
    const OnDevice device(gpu_.ordinal);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t* nodes = nullptr;
    size_t count = 0;
    FERRULE_REQUIRE(cudaStreamGetCaptureInfo(recorder_.get(), &status, nullptr, nullptr, &nodes, nullptr, &count));
    if (count != 1) throw Error(ErrorCode::kInternal, "a copy has not become one node of the graph");
    return nodes[0];
  }

  SharedByStreams& gpu_;
  OwnedStream owned_;
  cudaStream_t stream_;
  OwnedStream recorder_;
  std::unique_ptr<CudaGraph> recording_;
  Event marker_ = make_event();
  bool is_busy_ = false;
  Plans running_plans_;
  Plans captured_plans_;  // In graphs of the caller's.
  // Each is made when it is first needed.
  Memory fault_;
  void* fault_on_device_ = nullptr;
  Memory workspace_;
  std::shared_ptr<void> cudnn_handle_;
  std::optional<Staging> staging_;
};

}  // namespace

std::unique_ptr<GpuStream> make_gpu_stream(SharedByStreams& gpu, std::optional<void*> native_handle) {
  const OnDevice device(gpu.ordinal);
  return std::make_unique<CudaStream>(gpu, native_handle);
}

}  // namespace ferrule::cuda
