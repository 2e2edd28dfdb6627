#include "preload/heap/next_allocator.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

namespace far::shim {
namespace {

template <typename Function>
void find(Function& function, const char* name) {
  function = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, name));
}

const void* module_of(void* address) {
  dl_find_object found{};
  return ::_dl_find_object(address, &found) == 0 ? found.dlfo_map_start : nullptr;
}

/// An executable that is not position-independent lists a function whose address it takes.
bool is_stub(void* function) {
  Dl_info place{};
  void* symbol = nullptr;
  return ::dladdr1(function, &place, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr ||
         static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

}  // namespace

void find_next_allocator() {
  // Allocators define __libc_malloc too, so glibc is recognised by a name that only it has.
  void* next = ::dlsym(RTLD_NEXT, "malloc");
  if (module_of(next) == module_of(::dlsym(RTLD_NEXT, "gnu_get_libc_version"))) return;
  find(next_allocator.free, "free");
  find(next_allocator.calloc, "calloc");
  find(next_allocator.realloc, "realloc");
  find(next_allocator.posix_memalign, "posix_memalign");
  find(next_allocator.malloc_usable_size, "malloc_usable_size");
  find(next_allocator.malloc, "malloc");
}

bool program_defines_malloc() {
  // The loader has already bound this name, to the first definition that it found.
  auto* first = reinterpret_cast<void*>(&::malloc);
  return module_of(first) != module_of(&next_allocator) && !is_stub(first);
}

}  // namespace far::shim
