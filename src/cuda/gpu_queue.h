#pragma once

#include <mutex>

#include "core/device_driver.h"
#include "cuda/gpu.h"

namespace ferrule::cuda {

/// A stream that any thread may use.
class GpuQueue final : public Queue {
 public:
  GpuQueue(Gpu& gpu, std::optional<void*> native_handle) : gpu_(gpu), stream_(gpu.make_stream(native_handle)) {}

  void launch(const KernelLaunch& kernel);
  /// Returns false, and does nothing, if the library refuses.
  bool try_launch(const LibraryCall& call);
  /// The seconds that a call takes on the GPU, unless it is refused. It is made many times.
  std::optional<double> time(const LibraryCall& call);

  void copy(Direction direction, void* target, const void* source, size_t bytes) override;
  void synchronize() override;
  void drain() override;
  void wait_for(Queue& other) override;
  bool is_being_captured() override;
  void run_repeatable(const Repetition& repetition, FunctionRef<void()> work) override;
  bool draw_tokens(std::span<const TokenDraw> draws, int64_t vocabulary) override;
  bool optimize(const OptimizerStep& step) override;
  void* native_handle() override { return stream_->native_handle(); }

 private:
  class Graph;

  std::unique_ptr<GpuStream::Recording> record(FunctionRef<void()> work);
  void wait_for_stream();

  Gpu& gpu_;
  std::recursive_mutex mutex_;  // It is held while work is recorded, which takes it again.
  std::shared_ptr<GpuStream> stream_;
  bool is_idle_ = true;
  bool is_recording_ = false;
  uint64_t waits_ = 0;
};

}  // namespace ferrule::cuda
