// What the thread pool needs of the operating system, beyond the standard library.
#pragma once

#include <atomic>
#include <cstdint>

namespace ferrule::os {

/// Sleeps while `word` holds `value`, but may also wake for no reason. Unlike `std::atomic::wait` it never spins.
void wait_while_equal(std::atomic<uint32_t>& word, uint32_t value);
void wake_one(std::atomic<uint32_t>& word);

/// The CPU that this thread is on, or -1.
int current_cpu();
/// Moves this thread to any other CPU that it may use, and leaves it as free as it was.
void leave_cpu(int cpu);

/// Starts a detached thread with all signals blocked, which leaves the host's signals to the host's threads. Returns
/// false if the system refuses.
bool start_background_thread(const char* name, void* (*run)(void*), void* argument);

void call_in_forked_children(void (*handler)());

}  // namespace ferrule::os
