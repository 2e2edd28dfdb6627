#pragma once

#include <sys/types.h>

#include <cstddef>

/// The calls that change the program's address space, whichever function of libc brought them.
/// Each has the result and errno of the system call.
namespace far::shim::mappings {

void* map(void* address, std::size_t length, int protection, int flags, int file, off_t offset);
int unmap(void* address, std::size_t length);
void* resize(void* address, std::size_t length, std::size_t new_length, int flags, void* target);
inline constexpr int kNoKey = -1;
int protect(void* address, std::size_t length, int protection, int key = kNoKey);
int advise(void* address, std::size_t length, int advice);
/// Runs `call(argument)`, which moves the break.
long move_break(long (*call)(long), long argument);

/// MADV_GUARD_INSTALL, from Linux 6.13.
inline constexpr int kInstallGuard = 102;

/// Whether the advice may take pages away.
bool discards(int advice);

}  // namespace far::shim::mappings
