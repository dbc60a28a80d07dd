#include "simulated_gpu/simulated_gpu.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/check.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kCapacity = size_t{8} << 30;
constexpr size_t kGuardBytes = 256;
constexpr uint8_t kUnwritten = 0xFF;  // As floats, NaN.

// Its lanes take their turns from the last to the first, so that a kernel that counts on their order goes wrong.
class HostBlock {
 public:
  HostBlock(int lanes, int64_t scratch_floats) : lanes_(lanes), scratch_(scratch_floats, std::nanf("")) {}

  template <class Body>
  void for_each(int64_t count, Body body) const {
    for (int64_t i = count; i-- > 0;) body(i);
  }

  template <class T, class Value, class Combine>
  T reduce(int64_t count, T identity, Value value, Combine combine) const {
    std::array<T, kManyLanes> own;
    own.fill(identity);
    for (int64_t i = 0; i < count; ++i) own[i % lanes_] = combine(own[i % lanes_], value(i));
    for (int half = lanes_ / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) own[lane] = combine(own[lane], own[lane + half]);
    }
    return own[0];
  }

  float* scratch() const { return scratch_.data(); }

 private:
  int lanes_;
  mutable std::vector<float> scratch_;
};

template <class Kernel>
void run_grid(Kernel kernel, int* fault) {
  if constexpr (MayFault<Kernel>) kernel.fault.flag = fault;
  if constexpr (WorksOnRows<Kernel>) {
    check(kernel.rows() > 0 && kernel.scratch_floats() <= 11 << 10, "a grid is empty, or has too much shared memory");
    for (int64_t row = kernel.rows(); row-- > 0;)
      kernel(row, HostBlock(lanes_for(kernel.row_length()), kernel.scratch_floats()));
  } else {
    check(kernel.count() > 0, "a grid is empty");
    for (int64_t index = kernel.count(); index-- > 0;) kernel(index);
  }
}

class Memory {
 public:
  void* allocate(size_t bytes) {
    if (bytes > kCapacity) return nullptr;
    auto* const block = static_cast<uint8_t*>(operator new(bytes + kGuardBytes, std::align_val_t{kGuardBytes}));
    std::memset(block, kUnwritten, bytes + kGuardBytes);
    const std::scoped_lock lock(mutex_);
    blocks_[block] = bytes;
    return block;
  }

  void release(void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.extract(static_cast<const uint8_t*>(memory));
    const uint8_t* const end = block.key() + block.mapped();
    was_overrun_ = was_overrun_ || std::count(end, end + kGuardBytes, kUnwritten) != kGuardBytes;
    operator delete(memory, std::align_val_t{kGuardBytes});
  }

  bool holds(const void* data, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    check(!was_overrun_, "a kernel has written past the end of its memory");
    const auto* const first = static_cast<const uint8_t*>(data);
    const auto next = blocks_.upper_bound(first);
    return next != blocks_.begin() && first + bytes <= std::prev(next)->first + std::prev(next)->second;
  }

 private:
  std::mutex mutex_;
  std::map<const uint8_t*, size_t> blocks_;
  bool was_overrun_ = false;
};

class SimulatedStream final : public GpuStream {
 public:
  SimulatedStream(Memory& memory, std::optional<void*> handle) : memory_(memory), handle_(handle.value_or(this)) {}

  void upload(void* target, const void* source, size_t bytes) override { move(target, true, source, false, bytes); }
  void download(void* target, const void* source, size_t bytes) override { move(target, false, source, true, bytes); }
  void copy(void* target, const void* source, size_t bytes) override { move(target, true, source, true, bytes); }

  void launch(const KernelLaunch& kernel) override {
    submit([this, kernel] { std::visit([&](const auto& each) { run_grid(each, &fault_); }, kernel); });
  }
  void launch(const GemmCall& product) override {
    submit([product] { evaluate(product); });
  }
  void launch(const Convolution& convolution) override {
    submit([convolution] { evaluate(convolution); });
  }
  void launch(const Pooling& pooling) override {
    submit([pooling] { evaluate(pooling); });
  }

  void begin_recording() override {
    require_not_recording();
    recording_ = std::make_unique<Launches>();
    recording_->stream = this;
  }
  std::unique_ptr<Recording> end_recording() override {
    ++simulated_recordings;
    return std::move(recording_);
  }
  void replay(const Recording& recording) override {
    const auto& launches = static_cast<const Launches&>(recording);
    check(launches.stream == this, "a recording is replayed on another stream");
    ++simulated_replays;
    for (const std::function<void()>& work : launches.all) work();
  }

  void hold_up(GpuStream& /*other*/) override { require_not_recording(); }
  void synchronize() override { require_not_recording(); }
  bool take_fault() override { return std::exchange(fault_, 0) != 0; }
  void* native_handle() override { return handle_; }

 private:
  struct Launches final : Recording {
    const GpuStream* stream = nullptr;
    std::vector<std::function<void()>> all;
  };

  void require_not_recording() const { check(!recording_, "only launches may be recorded"); }
  void submit(std::function<void()> work) { recording_ ? recording_->all.push_back(std::move(work)) : work(); }

  void move(void* target, bool to_device, const void* source, bool from_device, size_t bytes) {
    require_not_recording();
    check(memory_.holds(target, bytes) == to_device && memory_.holds(source, bytes) == from_device,
          "a copy confuses the host's memory with the device's");
    std::memcpy(target, source, bytes);
  }

  Memory& memory_;
  void* handle_;
  int fault_ = 0;
  std::unique_ptr<Launches> recording_;
};

class SimulatedGpu final : public Gpu {
 public:
  std::string description() const override { return "a GPU simulated on the host"; }
  void* allocate(size_t bytes) override { return memory_.allocate(bytes); }
  void release(void* memory) noexcept override { memory_.release(memory); }
  void wait_for_all_streams() override {}  // Work is done as it is given.
  std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) override {
    return std::make_unique<SimulatedStream>(memory_, native_handle);
  }

 private:
  Memory memory_;
};

}  // namespace

std::unique_ptr<Gpu> make_simulated_gpu() { return std::make_unique<SimulatedGpu>(); }

}  // namespace ferrule::cuda
