#include "core/device_driver.h"

#include <cstring>

#include "core/buffer.h"
#include "core/check.h"
#include "core/host_queue.h"
#include "core/os/brief_mutex.h"
#include "core/os/cpu_info.h"

namespace ferrule {
namespace {

class CpuDriver final : public DeviceDriver {
 public:
  CpuDriver() : DeviceDriver("cpu") {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const auto buffer = std::make_shared<Buffer>(Buffer::long_lived(bytes));
    return {buffer, buffer->data()};
  }
  std::shared_ptr<Queue> make_queue() override { return std::make_shared<HostQueue>(); }
  std::string description() const override {
    return format_text("{} threads, with {}", available_cpus(), selected_isa());
  }
};

struct Drivers {
  // Never destroyed: tensors and streams may outlive every static object.
  static Drivers& instance() {
    static Drivers& drivers = *new Drivers;
    return drivers;
  }

  CpuDriver cpu;
  BriefMutex mutex;
  std::vector<Device> devices{Device()};
};

}  // namespace

DeviceDriver& DeviceDriver::of(Device device) { return device.is_cpu() ? Drivers::instance().cpu : *device.driver_; }

Device DeviceDriver::add(std::unique_ptr<DeviceDriver> driver) {
  Drivers& drivers = Drivers::instance();
  const std::scoped_lock lock(drivers.mutex);
  return drivers.devices.emplace_back(driver.release()->device());
}

std::vector<Device> DeviceDriver::added() {
  Drivers& drivers = Drivers::instance();
  const std::scoped_lock lock(drivers.mutex);
  return drivers.devices;
}

Device DeviceDriver::device() {
  Device result;
  result.driver_ = this;
  return result;
}

std::shared_ptr<Queue> DeviceDriver::adopt_queue(void* /*handle*/) {
  fail(ErrorCode::kUnsupported, "the device '{}' has no streams but Ferrule's own", name_);
}

const std::shared_ptr<Queue>& DeviceDriver::default_queue() {
  std::call_once(has_default_queue_, [this] { default_queue_ = make_queue(); });
  return default_queue_;
}

std::string_view Device::name() const { return DeviceDriver::of(*this).name(); }

void copy_elements(const Tensor& source, Tensor& target, FunctionRef<Queue&(Device)> queue_of) {
  using Direction = Queue::Direction;
  const size_t bytes = source.byte_size();
  const Device from = source.device();
  const Device to = target.device();
  if (bytes == 0 || (from == to && source.data() == target.data())) return;
  if (from.is_cpu() && to.is_cpu()) {
    std::memcpy(target.mutable_data(), source.data(), bytes);
  } else if (to.is_cpu()) {
    queue_of(from).copy(Direction::kToHost, target.mutable_data(), source.data(), bytes);
    queue_of(from).synchronize();
  } else if (from.is_cpu() || from == to) {
    queue_of(to).copy(from == to ? Direction::kWithinDevice : Direction::kToDevice, target.mutable_data(),
                      source.data(), bytes);
  } else {
    Tensor on_host = Tensor::empty(source.type(), source.shape());
    copy_elements(source, on_host, queue_of);
    copy_elements(on_host, target, queue_of);
  }
}

}  // namespace ferrule
