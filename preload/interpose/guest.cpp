// Where libfar.so starts when it is run as a program. `far run` has the loader do that in a new
// thread of a static program, so this thread has a libc to itself; see cli/guest/.

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "base/words.h"
#include "preload/attach/own_memory.h"
#include "preload/evictor/evictor_thread.h"
#include "preload/heap/exit_words.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/settings.h"
#include "preload/thread_role.h"
#include "proto/shim_guest.h"

namespace far::shim {
namespace {

void keep_exit_words(std::string_view thread_id_word) {
  const auto keep = [](std::uintptr_t start, std::size_t size) {
    if (start != 0)
      exit_words::keep_in_place(kernel::pages_touched(reinterpret_cast<void*>(start), size));
  };
  keep(leading_number(thread_id_word), sizeof(pid_t));
  std::uintptr_t head = 0;
  std::size_t size = 0;
  ::syscall(SYS_get_robust_list, ::getpid(), &head, &size);
  keep(head, size);
}

std::string_view serve() {
  const char* word = std::getenv(kGuestVariable);
  if (word == nullptr) return "libfar.so is to be preloaded, and not run";
  has_own_descriptors = true;
  load_settings();
  own_memory::note_first_thread();
  if (!map_process_page()) return "cannot map a page for the shim";
  keep_exit_words(word);
  return evictor::serve_as_guest();
}

}  // namespace

// The stack is as the kernel leaves it, which is not as a call does.
extern "C" __attribute__((force_align_arg_pointer, used)) void far_guest_main() {
  role = Role::evictor;
  const std::string_view problem = serve();
  report({problem, "; ", program_invocation_short_name, " runs in local memory"});
  kernel::call(SYS_exit, 1);
}

}  // namespace far::shim
