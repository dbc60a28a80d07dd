#pragma once

#include <mutex>

#include "core/device_driver.h"
#include "cuda/gpu.h"

namespace ferrule::cuda {

class GpuQueue final : public Queue {
 public:
  explicit GpuQueue(std::unique_ptr<GpuStream> stream) : stream_(std::move(stream)) {}

  template <class Launch>
  void launch(const Launch& work) {
    const std::scoped_lock lock(mutex_);
    is_idle_ = false;
    stream_->launch(work);
  }

  void copy(Direction direction, void* target, const void* source, size_t bytes) override;
  void synchronize() override;
  void wait_for(Queue& other) override;
  void run_repeatable(std::shared_ptr<void>& recording, std::span<std::byte* const> addresses,
                      FunctionRef<void()> work) override;
  bool optimize(const OptimizerStep& step) override;
  void* native_handle() override { return stream_->native_handle(); }

 private:
  std::unique_ptr<GpuStream::Recording> record(FunctionRef<void()> work);

  std::recursive_mutex mutex_;  // It is held while launches are recorded, which takes it again.
  std::shared_ptr<GpuStream> stream_;
  bool is_idle_ = true;
};

/// Makes a GPU known as a device.
Device add_gpu(std::string name, std::unique_ptr<Gpu> gpu);

/// For memory that is not the device's own to free. A bad index is left for its stream to report.
void wait_for_all_streams(Device gpu);

}  // namespace ferrule::cuda
