#include <pthread.h>

#include <csignal>

#include "core/os/threading.h"

namespace ferrule::os {

bool start_background_thread([[maybe_unused]] const char* name, void* (*run)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (size_t usual = 0; pthread_attr_getstacksize(&attributes, &usual) == 0 && usual < kStackBytes)
    pthread_attr_setstacksize(&attributes, kStackBytes);
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &original);
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, &attributes, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &original, nullptr);
  pthread_attr_destroy(&attributes);
  if (!has_started) return false;
#ifdef __linux__
  pthread_setname_np(thread, name);
#endif
  pthread_detach(thread);
  return true;
}

void call_in_forked_children(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace ferrule::os
