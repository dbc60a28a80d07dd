#include "cuda/gpu_driver.h"

#include "core/check.h"
#include "cuda/cuda_backend.h"
#include "cuda/gpu_queue.h"

namespace ferrule::cuda {
namespace {

class GpuDriver final : public Accelerator {
 public:
  GpuDriver(std::string name, std::unique_ptr<Gpu> gpu) : Accelerator(std::move(name)), gpu_(std::move(gpu)) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    std::shared_ptr<std::byte> memory = gpu_->allocate(std::max<size_t>(bytes, 1));
    if (!memory)
      fail(ErrorCode::kOutOfMemory, "the device '{}' has too little memory free for {} more bytes", name(), bytes);
    return memory;
  }
  std::shared_ptr<Queue> make_queue() override { return std::make_shared<GpuQueue>(*gpu_, std::nullopt); }
  std::shared_ptr<Queue> adopt_queue(void* handle) override { return std::make_shared<GpuQueue>(*gpu_, handle); }
  std::string description() const override { return gpu_->description(); }
  std::unique_ptr<Backend> make_backend(const AcceleratorOptions& options) override {
    return make_cuda_backend(device(), options);
  }

  Gpu& gpu() const { return *gpu_; }

 private:
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace

void wait_for_all_streams(Device gpu) { dynamic_cast<GpuDriver&>(DeviceDriver::of(gpu)).gpu().wait_for_all_streams(); }

void wait_for_device(Device gpu) { dynamic_cast<GpuDriver&>(DeviceDriver::of(gpu)).gpu().wait_for_device(); }

Device add_gpu(std::string name, std::unique_ptr<Gpu> gpu) {
  return DeviceDriver::add(std::make_unique<GpuDriver>(std::move(name), std::move(gpu)));
}

}  // namespace ferrule::cuda
