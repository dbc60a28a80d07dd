#include "core/host_queue.h"

#include <cstring>
#include <vector>

namespace ferrule {

void HostQueue::copy(Direction direction, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  if (direction != Direction::kToDevice) return submit([=] { std::memcpy(target, source, bytes); });
  const auto* const first = static_cast<const std::byte*>(source);
  submit([target, staged = std::vector(first, first + bytes)] { std::memcpy(target, staged.data(), staged.size()); });
}

void HostQueue::synchronize() {
  wait();
  if (const std::exception_ptr error = tasks_.take_error()) std::rethrow_exception(error);
}

void HostQueue::keep_alive(const std::shared_ptr<const void>& memory) {
  submit([memory] {});
}

}  // namespace ferrule
