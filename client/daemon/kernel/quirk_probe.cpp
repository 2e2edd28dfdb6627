#include "client/daemon/kernel/quirk_probe.h"

#include <sys/mman.h>

#include <thread>

#include "base/mailbox.h"

namespace far {
namespace {

/// Moves two pages to a place for one, and gives the length that the event reports.
std::optional<Pages> reported_length_of_shrinking_move(const Fd& device) {
  // Never unmapped, since another thread may map something into the hole that the move leaves.
  void* source = ::mmap(nullptr, 3 * kPageSize, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (source == MAP_FAILED) return {};
  void* target = static_cast<std::byte*>(source) + 2 * kPageSize;
  // Declared first, since it runs until the userfaultfd has closed.
  std::jthread mover;
  Result<Userfault> events = Userfault::create(device);
  const PageRange range =
      PageRange::covering(reinterpret_cast<std::uintptr_t>(source), to_bytes(Pages{2}));
  if (!events.ok() || !events->handshake(Userfault::Events::all).ok() ||
      !events->watch(range, Userfault::Mode::paged).ok()) {
    return {};
  }
  mover = std::jthread(
      [=] { ::mremap(source, range.length(), kPageSize, MREMAP_MAYMOVE | MREMAP_FIXED, target); });
  const Instant deadline = Clock::now() + std::chrono::seconds(5);
  for (UserfaultMessage message; Clock::now() < deadline;) {
    sleep_on(std::array{events->fd().get()}, deadline);
    if (!events->read({&message, 1}).ok()) break;
    if (message.kind == UserfaultMessage::Kind::remap) return message.remap_source().size();
  }
  return {};
}

}  // namespace

KernelQuirks probe_kernel_quirks(const Fd& userfault_device) {
  return {.overstates_remaps = reported_length_of_shrinking_move(userfault_device) != Pages{1}};
}

}  // namespace far
