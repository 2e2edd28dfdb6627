#include "preload/heap/next_allocator.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "preload/own_image.h"
#include "preload/sites/modules.h"

namespace far::shim {
namespace {

using sites::module_at;

template <typename Function>
void find(Function& function, const char* name) {
  function = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, name));
}

/// An executable that is not position-independent lists a function whose address it takes.
bool is_stub(void* function) {
  Dl_info place{};
  void* symbol = nullptr;
  return ::dladdr1(function, &place, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr ||
         static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

}  // namespace

void find_next_allocator(Glibc glibc) {
  // Allocators define __libc_malloc too, so glibc is recognised by a name that only it has.
  void* next = ::dlsym(RTLD_NEXT, "malloc");
  if (glibc == Glibc::replace &&
      module_at(next) == module_at(::dlsym(RTLD_NEXT, "gnu_get_libc_version")))
    return;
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
  return !own_image().contains(kernel::page_of(first)) && !is_stub(first);
}

}  // namespace far::shim
