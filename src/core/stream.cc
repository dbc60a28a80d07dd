#include "ferrule/stream.h"

#include "core/check.h"
#include "core/device_driver.h"

namespace ferrule {

Stream::Stream(Device device) : Stream(device, DeviceDriver::of(device).make_queue()) {}

Stream Stream::default_stream(Device device) { return {device, DeviceDriver::of(device).default_queue()}; }

Stream Stream::from_native(Device device, void* handle) {
  return {device, DeviceDriver::of(device).adopt_queue(handle)};
}

void* Stream::native_handle() const { return queue_->native_handle(); }

void Stream::synchronize() const { queue_->synchronize(); }

DeviceBuffer::DeviceBuffer(size_t bytes, Device device)
    : device_(device), size_(bytes), memory_(DeviceDriver::of(device).allocate(bytes)) {}

Queue& DeviceBuffer::queue_for_copy(size_t bytes, const Stream& stream) const {
  check(bytes <= size_, "cannot copy {} bytes, because the buffer has only {}", bytes, size_);
  check(stream.device() == device_, "the buffer is on '{}', but the stream is of '{}'", device_.name(),
        stream.device().name());
  return *Queue::of(stream);
}

void DeviceBuffer::copy_from_host(std::span<const std::byte> source, const Stream& stream) const {
  Queue& queue = queue_for_copy(source.size(), stream);
  queue.copy(Queue::Direction::kToDevice, data(), source.data(), source.size());
  queue.keep_alive(memory_);
}

void DeviceBuffer::copy_to_host(std::span<std::byte> target, const Stream& stream) const {
  Queue& queue = queue_for_copy(target.size(), stream);
  queue.copy(Queue::Direction::kToHost, target.data(), data(), target.size());
  queue.keep_alive(memory_);
}

void DeviceBuffer::copy_from_host(std::span<const std::byte> source) const {
  const Stream stream = Stream::default_stream(device_);
  copy_from_host(source, stream);
  stream.synchronize();
}

void DeviceBuffer::copy_to_host(std::span<std::byte> target) const {
  const Stream stream = Stream::default_stream(device_);
  copy_to_host(target, stream);
  stream.synchronize();
}

}  // namespace ferrule
