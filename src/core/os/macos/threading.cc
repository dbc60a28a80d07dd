#include "core/os/threading.h"

#include <pthread.h>

namespace ferrule::os {

void wait_while_equal(std::atomic<uint32_t>& word, uint32_t value) { word.wait(value); }

void wake_one(std::atomic<uint32_t>& word) { word.notify_one(); }

// A thread has no say in where it runs.
int current_cpu() { return -1; }

void leave_cpu(int /*cpu*/) {}

bool is_main_thread() { return pthread_main_np() != 0; }

}  // namespace ferrule::os
