#pragma once

#include <link.h>

/// Finds the executable or library that holds an address, for the shim and for its copy of the
/// unwinder. glibc does that without a lock from 2.35 on. On 2.34 it takes the lock of the loader's
/// list, so the caller must hold none that free() needs.
namespace far::sites {

/// Null for an address outside every module.
const link_map* module_at(const void* address);

/// Call it once, before any fork.
void prepare_modules_for_fork();
/// glibc leaves the list locked if another thread had it at the fork.
void unlock_modules_in_child();

}  // namespace far::sites
