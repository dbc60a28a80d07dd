// What the thread pool needs of the operating system, beyond the standard library.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ferrule::os {

/// The stack of a background thread: what Linux gives by default, where others give 1 MB or less.
inline constexpr size_t kStackBytes = size_t{8} << 20;

/// Sleeps while `word` holds `value`, but may also wake for no reason. Only on macOS does it spin first.
void wait_while_equal(std::atomic<uint32_t>& word, uint32_t value);
void wake_one(std::atomic<uint32_t>& word);

/// The CPU that this thread is on, or -1.
int current_cpu();
/// Moves this thread to any other CPU that it may use, and leaves it as free as it was.
void leave_cpu(int cpu);

/// Starts a detached thread with all signals blocked, which leaves the host's signals to the host's threads. Returns
/// false if the system refuses.
bool start_background_thread(const char* name, void* (*run)(void*), void* argument);

/// On Windows, that is the thread which loaded this code.
bool is_main_thread();

void call_in_forked_children(void (*handler)());

}  // namespace ferrule::os
