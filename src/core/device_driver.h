// The memory and the queues of a device. What it can compute is in backend/.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/function_ref.h"
#include "ferrule/stream.h"
#include "ferrule/tensor.h"

namespace ferrule {

struct Logger;
struct OptimizerStep;
struct TokenDraw;

/// What a device needs to know of work that it may record, and repeat.
struct Repetition {
  /// Memory that the work shares with others, and that may be elsewhere each time.
  struct Exchange {
    std::byte** address;  ///< The work looks here, so it can be given other memory while it is recorded.
    size_t bytes;
    bool is_on_host;
    bool comes_in;
    bool goes_out;
  };

  std::shared_ptr<void>& recordings;  ///< It is the device's to fill.
  const std::byte* arena;
  std::span<const Exchange> exchanges;
  const Logger& logger;
};

/// Work that a device does in order. It waits for that work when it is destroyed.
class Queue {
 public:
  enum class Direction : uint8_t { kToDevice, kToHost, kWithinDevice };

  virtual ~Queue() = default;

  static const std::shared_ptr<Queue>& of(const Stream& stream) { return stream.queue_; }

  /// A source on the host may be reused when this returns. A target there is filled by `synchronize`.
  virtual void copy(Direction direction, void* target, const void* source, size_t bytes) = 0;
  /// Waits for all work so far, and throws the first error since the last call.
  virtual void synchronize() = 0;
  /// Waits too, but may leave an error for that to throw.
  virtual void drain() { synchronize(); }
  /// Keeps memory from being freed before the work so far is done, on a device whose `allocate` does not see to that.
  virtual void keep_alive(const std::shared_ptr<const void>& /*memory*/) {}

  /// Has later work wait for what is in another queue of the device so far.
  virtual void wait_for(Queue& other) { other.synchronize(); }
  /// Whether its owner is making a graph of what it is given, so that nothing runs yet and nothing can be waited for.
  virtual bool is_being_captured() { return false; }
  /// Calls `work`, which launches and copies the same whenever it has the same arena. A device may instead repeat what
  /// it has kept of an earlier call.
  virtual void run_repeatable(const Repetition& /*repetition*/, FunctionRef<void()> work) { work(); }
  /// Returns false, and does nothing, if the device has no kernel for that.
  virtual bool draw_tokens(std::span<const TokenDraw> /*draws*/, int64_t /*vocabulary*/) { return false; }
  /// Returns false, and does nothing, if the device has no kernel for the step.
  virtual bool optimize(const OptimizerStep& /*step*/) { return false; }
  virtual void* native_handle() { return nullptr; }

  /// Runs that share the queue hold this from their first launch to their wait, so that each gets its own errors.
  std::recursive_mutex turn;
};

/// Drivers live until the process ends.
class DeviceDriver {
 public:
  explicit DeviceDriver(std::string name) : name_(std::move(name)) {}
  virtual ~DeviceDriver() = default;

  static DeviceDriver& of(Device device);
  /// Makes a device known by its name.
  static Device add(std::unique_ptr<DeviceDriver> driver);
  /// The CPU, and the devices that have been added so far.
  static std::vector<Device> added();

  const std::string& name() const { return name_; }
  /// Of a driver that has been added.
  Device device();
  const std::shared_ptr<Queue>& default_queue();

  /// Aligned memory, or kOutOfMemory. Except on the CPU, it stays valid for work that is queued before it is dropped.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  virtual std::shared_ptr<Queue> make_queue() = 0;
  /// The same on a stream of the caller's.
  virtual std::shared_ptr<Queue> adopt_queue(void* handle);
  /// What it is, for people.
  virtual std::string description() const { return name_; }

 private:
  std::string name_;
  std::once_flag has_default_queue_;
  std::shared_ptr<Queue> default_queue_;
};

/// Copies between contiguous tensors of numbers, of one size, on any devices. It uses the queues that `queue_of` gives,
/// and waits for them only where the host is to read the result.
void copy_elements(const Tensor& source, Tensor& target, FunctionRef<Queue&(Device)> queue_of);

}  // namespace ferrule
