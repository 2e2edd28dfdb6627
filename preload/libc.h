#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <initializer_list>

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
/// The type of those whose arguments the shim only passes along.
using AnyFunction = NextFunction<int(long, long, long, long, long)>;
inline constinit AnyFunction capset{"capset"};
inline constinit AnyFunction chroot{"chroot"};
inline constinit AnyFunction ioctl{"ioctl"};
inline constinit AnyFunction pivot_root{"pivot_root"};
inline constinit AnyFunction prctl{"prctl"};
inline constinit AnyFunction setns{"setns"};
inline constinit AnyFunction unshare{"unshare"};
// NOLINTEND(bugprone-dynamic-static-initializers)

inline void find_all() {
  syscall.find();
  munmap.find();
  fork_without_handlers.find();
  create_thread.find();
  init_mutex.find();
  for (AnyFunction* next : {&capset, &chroot, &ioctl, &pivot_root, &prctl, &setns, &unshare}) {
    next->find();
  }
}

}  // namespace far::shim::libc
