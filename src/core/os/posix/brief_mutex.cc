#include "core/os/brief_mutex.h"

#include <pthread.h>

namespace ferrule {
namespace {

// Every holder shares it, and a fork takes it alone. It prefers readers, so a thread may hold two mutexes at once.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

// The child's thread has another id than the one that locked the gate, so it cannot unlock it.
const int kForksWait = pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); },
                                      [] { pthread_rwlock_init(&gate, nullptr); });

}  // namespace

void BriefMutex::lock() {
  pthread_rwlock_rdlock(&gate);
  mutex_.lock();
}

void BriefMutex::unlock() {
  mutex_.unlock();
  pthread_rwlock_unlock(&gate);
}

}  // namespace ferrule
