#include "preload/attach/fork_guard.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/kernel.h"
#include "proto/shim_messages.h"

namespace far::shim {
namespace {

constinit void* ring_page = nullptr;

}  // namespace

Status ForkGuard::open_gate(const Fd& device, PageNumber identity) {
  Result<Userfault> made = Userfault::create(device);
  if (!made.ok()) return made.status();
  if (!smaps.valid()) smaps = Fd(::open("/proc/thread-self/smaps", O_RDONLY | O_CLOEXEC));
  // The ring and the holder need descriptors too.
  for (const auto& spare : {made->duplicate(), made->duplicate()}) {
    if (!spare.ok()) return spare.status();
  }
  const PageRange pages = GatePages(identity).all;
  if (kernel::mmap(kernel::pointer_to(pages.first), pages.length(), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return Status::from_errno();
  }
  gate = std::move(*made);
  return {};
}

bool ForkGuard::map_ring() {
  if (ring.valid()) return true;
  // fard cannot make it, since no socket carries a ring.
  io_uring_params layout{};
  Fd made(::syscall(SYS_io_uring_setup, 1, &layout));
  void* page = kernel::mmap(nullptr, kPageSize, PROT_NONE, MAP_SHARED, made.get(), 0);
  if (page == MAP_FAILED) return false;
  if (ring_page != nullptr) kernel::munmap(ring_page, kPageSize);
  ring_page = page;
  ring = std::move(made);
  return true;
}

Status ForkGuard::take_holder(Fd socket) {
  holder = std::move(socket);
  const Fd mapped = std::move(ring);
  if (!mapped.valid()) return {};
  const int number = holder.get();
  return Status::of_call(
      ::syscall(SYS_io_uring_register, mapped.get(), IORING_REGISTER_FILES, &number, 1));
}

}  // namespace far::shim
