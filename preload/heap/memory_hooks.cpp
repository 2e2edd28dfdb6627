#include "preload/heap/memory_hooks.h"

#include <sys/mman.h>

#include <string_view>

#include "preload/kernel.h"
#include "preload/libc.h"

namespace far::shim::memory_hooks {
namespace {

bool is_unpatched(const void* munmap) {
  using namespace std::string_view_literals;
  constexpr std::string_view kBranchTarget = "\xf3\x0f\x1e\xfa"sv;
  constexpr std::string_view kLoadCallNumber = "\xb8\x0b\0\0\0"sv;
  std::string_view code(static_cast<const char*>(munmap), 16);
  if (code.starts_with(kBranchTarget)) code.remove_prefix(kBranchTarget.size());
  return code.starts_with(kLoadCallNumber);
}

void tell(int (*munmap)(void*, std::size_t), void* start, std::size_t length) {
  if (length < 2) return;
  const kernel::ErrnoGuard keep_errno;
  auto* late = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(start) | 1U);
  munmap(late, length - 1);
}

}  // namespace

void tell_libc(void* start, std::size_t length) {
  auto* munmap = libc::munmap.known();
  if (munmap != nullptr && !is_unpatched(reinterpret_cast<const void*>(munmap))) {
    tell(munmap, start, length);
  }
}

// The shim's own munmap goes on to tell_libc().
void tell_all(void* start, std::size_t length) { tell(::munmap, start, length); }

}  // namespace far::shim::memory_hooks
