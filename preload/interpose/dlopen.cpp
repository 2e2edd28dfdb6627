// A library that is opened with RTLD_DEEPBIND finds glibc's malloc and free before the shim's, and
// so does dlsym on libc itself. Their blocks cannot be mixed, so those names are first made to lead
// to the shim.

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "preload/heap/next_allocator.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/next_function.h"
#include "preload/sites/modules.h"

namespace far::shim {
namespace {

template <typename Table>
Table* table_of(const link_map& module, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = module.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return reinterpret_cast<Table*>(entry->d_un.d_ptr);
  }
  return nullptr;
}

/// The table has no length, but GNU ld puts the names right after it.
std::span<ElfW(Sym)> symbols_of(const link_map& module) {
  auto* first = table_of<ElfW(Sym)>(module, DT_SYMTAB);
  auto* end = table_of<ElfW(Sym)>(module, DT_STRTAB);
  return first != nullptr && end > first ? std::span(first, end) : std::span<ElfW(Sym)>{};
}

ElfW(Addr) own_definition_of(std::string_view name) {
  const auto address = [](auto* function) { return reinterpret_cast<ElfW(Addr)>(function); };
  const auto own = std::to_array<std::pair<std::string_view, ElfW(Addr)>>(
      {{"aligned_alloc", address(::aligned_alloc)},
       {"calloc", address(::calloc)},
       {"free", address(::free)},
       {"malloc", address(::malloc)},
       {"malloc_usable_size", address(::malloc_usable_size)},
       {"memalign", address(::memalign)},
       {"posix_memalign", address(::posix_memalign)},
       {"pvalloc", address(::pvalloc)},
       {"realloc", address(::realloc)},
       {"valloc", address(::valloc)}});
  const auto* found = std::ranges::find(own, name, &decltype(own)::value_type::first);
  return found == own.end() ? 0 : found->second;
}

void redirect_allocator_of(const link_map& glibc) {
  const std::span symbols = symbols_of(glibc);
  const char* names = table_of<char>(glibc, DT_STRTAB);
  const PageRange pages = kernel::pages_touched(symbols.data(), symbols.size_bytes());
  // Where libc has no separate segment for code, these pages hold some too.
  const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(glibc.l_addr);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(glibc.l_addr + header.e_phoff),
                           header.e_phnum);
  const bool has_code =
      (std::ranges::find(segments, PT_LOAD, &ElfW(Phdr)::p_type)->p_flags & PF_X) != 0;
  const int protection = PROT_READ | (has_code ? PROT_EXEC : 0);
  if (kernel::mprotect(kernel::pointer_to(pages.first), pages.length(), protection | PROT_WRITE) !=
      0)
    return;
  for (ElfW(Sym) & symbol : symbols) {
    if (const ElfW(Addr) own = own_definition_of(names + symbol.st_name))
      symbol.st_value = own - glibc.l_addr;
  }
  kernel::mprotect(kernel::pointer_to(pages.first), pages.length(), protection);
}

}  // namespace

/// Returns the next dlopen.
extern "C" __attribute__((used)) void* far_before_dlopen(const char* file, int mode) {
  static constinit NextFunction<void*(const char*, int)> next{"dlopen"};
  if ((mode & RTLD_DEEPBIND) != 0 || (file != nullptr && std::strstr(file, "libc.so") != nullptr)) {
    const kernel::ErrnoGuard keep_errno;
    ensure_started();
    // The loader's own lock keeps two threads apart, and is held already if a constructor calls.
    const auto redirect_once = [](dl_phdr_info*, std::size_t, void* glibc) {
      static constinit bool is_done = false;
      if (!std::exchange(is_done, true)) redirect_allocator_of(*static_cast<link_map*>(glibc));
      return 1;
    };
    const link_map* glibc = sites::module_at(::dlsym(RTLD_NEXT, "gnu_get_libc_version"));
    if (glibc != nullptr && next_allocator.malloc == nullptr && !program_defines_malloc())
      ::dl_iterate_phdr(redirect_once, const_cast<link_map*>(glibc));
  }
  return reinterpret_cast<void*>(next.find());
}

}  // namespace far::shim

// dlopen searches the paths of the module that it returns to, so this must jump there.
asm(R"(.pushsection .text
  .globl dlopen
  .type dlopen, @function
dlopen:
  .cfi_startproc
  endbr64
  subq $24, %rsp
  .cfi_adjust_cfa_offset 24
  movq %rdi, (%rsp)
  movq %rsi, 8(%rsp)
  call far_before_dlopen
  movq (%rsp), %rdi
  movq 8(%rsp), %rsi
  addq $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlopen, . - dlopen
  .popsection)");
