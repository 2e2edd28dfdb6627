#include "preload/heap/exit_words.h"
#include "preload/interpose/growth_watch.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/libc.h"

using namespace far::shim;

FAR_EXPORT int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  if (is_involved()) {
    if (attributes != nullptr) exit_words::keep_thread_record(*attributes);
    if (this_process().known) growth_watch::before_first_thread();
  }
  return libc::create_thread.find()(thread, attributes, body, argument);
}

FAR_EXPORT int pthread_mutex_init(pthread_mutex_t* mutex,
                                  const pthread_mutexattr_t* attributes) noexcept {
  int robustness = PTHREAD_MUTEX_STALLED;
  if (attributes != nullptr) ::pthread_mutexattr_getrobust(attributes, &robustness);
  if (robustness == PTHREAD_MUTEX_ROBUST && is_involved()) exit_words::keep(mutex, sizeof *mutex);
  return libc::init_mutex.find()(mutex, attributes);
}
