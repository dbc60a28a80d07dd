#include "cuda/gpu_driver.h"

#include <list>

#include "core/check.h"
#include "cuda/cuda_backend.h"

namespace ferrule::cuda {
namespace {

// A recording names memory by its address. Contexts that take turns have arenas and streams of their own.
constexpr size_t kMostRecordings = 4;

struct Attempt {
  std::weak_ptr<GpuStream> stream;
  std::vector<std::byte*> addresses;
  bool was_recorded = false;
  std::unique_ptr<GpuStream::Recording> recording{};
};
using Attempts = std::list<Attempt>;  // The latest first.

class GpuDriver final : public Accelerator {
 public:
  GpuDriver(std::string name, std::unique_ptr<Gpu> gpu) : Accelerator(std::move(name)), gpu_(std::move(gpu)) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* const memory = gpu_->allocate(std::max<size_t>(bytes, 1));
    if (memory == nullptr)
      fail(ErrorCode::kOutOfMemory, "the device '{}' has too little memory free for {} more bytes", name(), bytes);
    return {static_cast<std::byte*>(memory), [&gpu = *gpu_](std::byte* data) { gpu.release(data); }};
  }
  std::shared_ptr<Queue> make_queue() override { return std::make_shared<GpuQueue>(gpu_->make_stream({})); }
  std::shared_ptr<Queue> adopt_queue(void* handle) override {
    return std::make_shared<GpuQueue>(gpu_->make_stream(handle));
  }
  std::string description() const override { return gpu_->description(); }
  std::unique_ptr<Backend> make_backend(const Options& options) override {
    return make_cuda_backend(device(), options);
  }

  Gpu& gpu() const { return *gpu_; }

 private:
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace

void GpuQueue::copy(Direction direction, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  is_idle_ = false;
  switch (direction) {
    case Direction::kToDevice: return stream_->upload(target, source, bytes);
    case Direction::kToHost: return stream_->download(target, source, bytes);
    case Direction::kWithinDevice: return stream_->copy(target, source, bytes);
  }
}

void GpuQueue::synchronize() {
  const std::scoped_lock lock(mutex_);
  stream_->synchronize();
  is_idle_ = true;
  check(!stream_->take_fault(), "an index, a class or the length of a sequence was out of range on the GPU");
}

void GpuQueue::wait_for(Queue& other) {
  auto& earlier = dynamic_cast<GpuQueue&>(other);
  if (&earlier == this) return;
  const std::scoped_lock lock(mutex_, earlier.mutex_);
  if (!earlier.is_idle_) earlier.stream_->hold_up(*stream_);
}

std::unique_ptr<GpuStream::Recording> GpuQueue::record(FunctionRef<void()> work) {
  stream_->begin_recording();
  try {
    work();
  } catch (...) {
    // The work is then run directly, which throws again if recording was not the cause.
    stream_->end_recording();
    return nullptr;
  }
  return stream_->end_recording();
}

// The first run lets the libraries choose their algorithms and load them. The second is recorded.
void GpuQueue::run_repeatable(std::shared_ptr<void>& recording, std::span<std::byte* const> addresses,
                              FunctionRef<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (!recording) recording = std::make_shared<Attempts>();
  Attempts& attempts = *static_cast<Attempts*>(recording.get());
  const auto found = std::ranges::find_if(attempts, [&](const Attempt& attempt) {
    return attempt.stream.lock() == stream_ && std::ranges::equal(attempt.addresses, addresses);
  });
  if (found == attempts.end()) {
    work();
    if (attempts.size() == kMostRecordings) attempts.pop_back();
    attempts.push_front({stream_, {addresses.begin(), addresses.end()}});
    return;
  }
  attempts.splice(attempts.begin(), attempts, found);
  if (!std::exchange(found->was_recorded, true)) found->recording = record(work);
  if (!found->recording) return work();
  is_idle_ = false;
  stream_->replay(*found->recording);
}

bool GpuQueue::optimize(const OptimizerStep& step) {
  if (step.count > 0) launch(Optimize{step});
  return true;
}

void wait_for_all_streams(Device gpu) { dynamic_cast<GpuDriver&>(DeviceDriver::of(gpu)).gpu().wait_for_all_streams(); }

Device add_gpu(std::string name, std::unique_ptr<Gpu> gpu) {
  return DeviceDriver::add(std::make_unique<GpuDriver>(std::move(name), std::move(gpu)));
}

}  // namespace ferrule::cuda
