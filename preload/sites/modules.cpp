#include "preload/sites/modules.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <span>

// Null on glibc 2.34. The name has no version, because the loader refuses a library that names a
// version which glibc lacks, even in a weak reference.
extern "C" __attribute__((weak, visibility("default"))) int far_libc_find_object(void*,
                                                                                 dl_find_object*);
asm(".symver far_libc_find_object, _dl_find_object@");

namespace far::sites {
namespace {

constinit pthread_mutex_t* list_lock = nullptr;
/// The fork may have come between dlclose's unmapping a module and its taking it off the list.
constinit bool list_may_be_stale = false;

struct Search {
  std::uintptr_t address;
  dl_find_object* found;
};

bool is_mapped(const void* address) {
  const int saved_errno = errno;
  unsigned char resident = 0;
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(address) & ~std::uintptr_t{4095};
  const bool mapped = ::syscall(SYS_mincore, page, 1L, &resident) == 0;
  errno = saved_errno;
  return mapped;
}

int search_module(dl_phdr_info* module, std::size_t, void* state) {
  const auto [address, found] = *static_cast<Search*>(state);
  if (list_may_be_stale && !is_mapped(module->dlpi_phdr)) return 0;
  std::uintptr_t start = UINTPTR_MAX;
  std::uintptr_t end = 0;
  std::uintptr_t frames = 0;
  bool holds_address = false;
  for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    const std::uintptr_t place = module->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_GNU_EH_FRAME) frames = place;
    if (segment.p_type != PT_LOAD) continue;
    start = std::min(start, place);
    end = std::max(end, place + segment.p_memsz);
    holds_address = holds_address || address - place < segment.p_memsz;
  }
  if (!holds_address) return 0;
  link_map* entry = _r_debug.r_map;
  while (entry != nullptr &&
         (entry->l_addr != module->dlpi_addr || entry->l_name != module->dlpi_name)) {
    entry = entry->l_next;
  }
  found->dlfo_flags = 0;
  found->dlfo_map_start = reinterpret_cast<void*>(start);
  found->dlfo_map_end = reinterpret_cast<void*>(end);
  found->dlfo_link_map = entry;
  found->dlfo_eh_frame = reinterpret_cast<void*>(frames);
  return 1;
}

int find_object(void* address, dl_find_object* found) {
  if (far_libc_find_object != nullptr) return far_libc_find_object(address, found);
  Search search{reinterpret_cast<std::uintptr_t>(address), found};
  return ::dl_iterate_phdr(search_module, &search) == 1 ? 0 : -1;
}

/// The loader's locks that this thread holds during a walk of the list, and how many times each.
struct HeldLocks {
  std::span<std::byte> loader_state;
  std::array<std::pair<pthread_mutex_t*, unsigned>, 8> locks{};
  std::size_t count = 0;
};

int note_held_locks(dl_phdr_info*, std::size_t, void* state) {
  auto& [bytes, locks, count] = *static_cast<HeldLocks*>(state);
  const pid_t self = ::gettid();
  for (std::size_t at = 0; at + sizeof(pthread_mutex_t) <= bytes.size() && count < locks.size();
       at += alignof(pthread_mutex_t)) {
    auto* lock = reinterpret_cast<pthread_mutex_t*>(&bytes[at]);
    if (lock->__data.__owner == self && lock->__data.__kind == PTHREAD_MUTEX_RECURSIVE) {
      locks[count++] = {lock, lock->__data.__count};
    }
  }
  return 1;
}

}  // namespace

const link_map* module_at(const void* address) {
  dl_find_object found;
  return find_object(const_cast<void*>(address), &found) == 0 ? found.dlfo_link_map : nullptr;
}

// Distributions lay out the loader's state differently, so the lock is known by what a walk does.
void prepare_modules_for_fork() {
  if (far_libc_find_object != nullptr) return;
  void* state = ::dlsym(RTLD_DEFAULT, "_rtld_global");
  Dl_info place{};
  void* symbol = nullptr;
  if (::dladdr1(state, &place, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return;
  HeldLocks held{{static_cast<std::byte*>(state), static_cast<const ElfW(Sym)*>(symbol)->st_size}};
  ::dl_iterate_phdr(note_held_locks, &held);
  for (const auto& [lock, times] : std::span(held.locks).first(held.count)) {
    if (lock->__data.__count == times - 1) list_lock = lock;
  }
}

void unlock_modules_in_child() {
  if (list_lock == nullptr || list_lock->__data.__lock == 0) return;
  *list_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  list_may_be_stale = true;
}

}  // namespace far::sites

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker sends the unwinder's calls here.
extern "C" int __wrap__dl_find_object(void* address, dl_find_object* found) {
  return far::sites::find_object(address, found);
}
