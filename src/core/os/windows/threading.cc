#include "core/os/threading.h"

#include <process.h>

#include <memory>
#include <new>

#include "core/os/brief_mutex.h"
#include "core/os/windows/api.h"

namespace ferrule::os {
namespace {

const DWORD kLoadingThread = GetCurrentThreadId();

struct ThreadStart {
  void* (*run)(void*);
  void* argument;
};

unsigned __stdcall run_thread(void* address) {
  const ThreadStart start = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(address));
  start.run(start.argument);
  return 0;
}

// The threads outlive any caller, so their code must never be unloaded.
void stay_loaded() {
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&stay_loaded), &own);
}

}  // namespace

void wait_while_equal(std::atomic<uint32_t>& word, uint32_t value) {
  WaitOnAddress(&word, &value, sizeof(value), INFINITE);
}

void wake_one(std::atomic<uint32_t>& word) { WakeByAddressSingle(&word); }

// The scheduler wakes a thread on an idle CPU by itself.
int current_cpu() { return -1; }

void leave_cpu(int /*cpu*/) {}

bool start_background_thread(const char* /*name*/, void* (*run)(void*), void* argument) {
  stay_loaded();
  auto* const start = new (std::nothrow) ThreadStart{run, argument};
  if (start == nullptr) return false;
  const uintptr_t thread =
      _beginthreadex(nullptr, kStackBytes, run_thread, start, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == 0) {
    delete start;
    return false;
  }
  CloseHandle(reinterpret_cast<HANDLE>(thread));
  return true;
}

bool is_main_thread() { return GetCurrentThreadId() == kLoadingThread; }

// Windows has no fork.
void call_in_forked_children(void (* /*handler*/)()) {}

}  // namespace ferrule::os

void ferrule::BriefMutex::lock() { mutex_.lock(); }

void ferrule::BriefMutex::unlock() { mutex_.unlock(); }
