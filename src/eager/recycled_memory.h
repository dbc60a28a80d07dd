#pragma once

#include <memory>

namespace ferrule {

/// Aligned host memory that is kept for the next request of its size once it is dropped. The heap would hand large
/// blocks back to the system, and a training step would spend much of its time on page faults.
///
/// What is kept never exceeds twice the most that was in use at one time.
std::shared_ptr<std::byte> recycled_memory(size_t bytes);

}  // namespace ferrule
