#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "ferrule/device.h"

namespace ferrule {

class Queue;

/// Work that a device does in order, while the caller goes on. A Stream is a handle: copies share the work.
class FERRULE_API Stream {
 public:
  /// A new stream. Its last handle waits for its work when it is destroyed.
  explicit Stream(Device device = {});
  /// The stream that each device has from the start.
  static Stream default_stream(Device device = {});
  /// A stream that the caller owns, such as a `cudaStream_t`. It must outlive the handles, and the contexts that use
  /// it.
  static Stream from_native(Device device, void* handle);

  Device device() const { return device_; }
  /// The `cudaStream_t`. Null on the CPU.
  void* native_handle() const;
  /// Waits for all work so far. If any has failed since the last call, throws the first of those errors.
  void synchronize() const;

 private:
  friend class Queue;

  Stream(Device device, std::shared_ptr<Queue> queue) : device_(device), queue_(std::move(queue)) {}

  Device device_;
  std::shared_ptr<Queue> queue_;
};

/// Uninitialized memory on a device. It is a handle: copies, and work that is still to be done, share the memory.
class FERRULE_API DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t bytes, Device device = {});

  Device device() const { return device_; }
  size_t size() const { return size_; }
  /// An address on the device.
  void* data() const { return memory_.get(); }

  /// These go through the default stream, and wait for it. The host's part may be shorter than the buffer.
  void copy_from_host(std::span<const std::byte> source) const;
  void copy_to_host(std::span<std::byte> target) const;
  /// These only join a stream. `source` may be reused at once, but `target` is filled once the stream is synchronized.
  void copy_from_host(std::span<const std::byte> source, const Stream& stream) const;
  void copy_to_host(std::span<std::byte> target, const Stream& stream) const;

 private:
  Queue& queue_for_copy(size_t bytes, const Stream& stream) const;

  Device device_;
  size_t size_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace ferrule
