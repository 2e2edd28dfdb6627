#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "preload/next_function.h"

/// The functions that the shim passes calls on to.
namespace far::shim::libc {

// NOLINTBEGIN(bugprone-dynamic-static-initializers): constinit rules that out.
inline constinit NextFunction<long(long, long, long, long, long, long, long)> syscall{"syscall"};
inline constinit NextFunction<int(void*, std::size_t)> munmap{"munmap"};
inline constinit NextFunction<pid_t()> fork_without_handlers{"_Fork"};
inline constinit NextFunction<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>
    create_thread{"pthread_create"};
inline constinit NextFunction<int(pthread_mutex_t*, const pthread_mutexattr_t*)> init_mutex{
    "pthread_mutex_init"};
// NOLINTEND(bugprone-dynamic-static-initializers)

inline void find_all() {
  syscall.find();
  munmap.find();
  fork_without_handlers.find();
  create_thread.find();
  init_mutex.find();
}

}  // namespace far::shim::libc
