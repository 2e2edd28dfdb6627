#include "preload/attach/own_memory.h"

#include <link.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include <array>
#include <span>
#include <string_view>

#include "preload/kernel.h"
#include "preload/next_function.h"
#include "preload/own_image.h"

namespace far::shim::own_memory {
namespace {

/// glibc's record of a thread is about this large, and its thread-local storage lies below.
constexpr std::size_t kThreadRecordSize = 2304;

constinit const std::byte* first_thread = nullptr;
constinit bool is_done = false;

void advise(const void* start, std::size_t size) {
  kernel::madvise(kernel::pages_touched(start, size), MADV_NOHUGEPAGE);
}

int advise_module(dl_phdr_info* module, std::size_t, void*) {
  const std::string_view name = module->dlpi_name;
  if (!name.ends_with("/libc.so.6") && name.find("/ld-linux") == name.npos) return 0;
  for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0)
      advise(reinterpret_cast<void*>(module->dlpi_addr + segment.p_vaddr), segment.p_memsz);
  }
  return 0;
}

}  // namespace

void note_first_thread() {
  first_thread = static_cast<const std::byte*>(__builtin_thread_pointer());
}

bool set_aside() {
  if (is_done) return true;
  if (kernel::madvise(own_image(), MADV_NOHUGEPAGE) != 0) return false;
  ::dl_iterate_phdr(advise_module, nullptr);
  // The executable has its own copy of each variable of libc's that it names.
  advise(static_cast<void*>(&program_invocation_short_name), sizeof(char*));
  advise(&__libc_single_threaded, 1);
  std::size_t size = 0;
  std::size_t alignment = 0;
  NextFunction<void(std::size_t*, std::size_t*)> ask{"_dl_get_tls_static_info"};
  if (first_thread == nullptr || ask.find() == nullptr) return false;
  ask.known()(&size, &alignment);
  advise(first_thread + kThreadRecordSize - size, size);
  return is_done = true;
}

}  // namespace far::shim::own_memory
