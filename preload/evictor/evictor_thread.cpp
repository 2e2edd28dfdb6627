#include "preload/evictor/evictor_thread.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>

#include "preload/attach/crash.h"
#include "preload/attach/own_memory.h"
#include "preload/evictor/evictor.h"
#include "preload/heap/bootstrap.h"
#include "preload/heap/tracker.h"
#include "preload/hints.h"
#include "preload/layout_lock.h"
#include "preload/proc_file.h"

namespace far::shim::evictor {
namespace {

enum Progress : std::uint32_t { kStarting, kServing, kEnded };

// These outlive a fork, and serve the child's evictor too.
constinit std::span<std::byte> stack;
constinit Evictor::Desk desk{};
constinit pthread_t evictor_thread{};
constinit Started started;
constinit std::atomic<std::uint32_t> progress = kEnded;
constinit bool can_adopt = false;

void announce(Progress news) {
  progress = news;
  kernel::wake(progress);
}

void* thread_main(void*) {
  Evictor evictor(desk);
  if (evictor.attach()) {
    started = {&evictor.channel(), evictor.doorbell(), desk.identity};
    thread_count::add(-1);
    announce(kServing);
    evictor.serve();
    thread_count::add(1);
  }
  announce(kEnded);
  kernel::set_signal_mask(kAllButSetId);
  return nullptr;
}

/// The shim's memory may land where a mapping was that a raw call removed.
std::byte* map_untracked(std::size_t length, std::size_t alignment) {
  const LayoutLock lock;
  std::byte* memory = kernel::map_local(length, alignment);
  if (memory != nullptr) tracker::on_unmapped(kernel::pages_of(memory, length));
  return memory;
}

int create_thread(pthread_t& thread) {
  // The program's thread-local storage comes out of this stack, and can be of any size.
  constexpr std::size_t kFirstSize = mib(4).count;
  constexpr std::size_t kLargestSize = gib(1).count;
  int error = EINVAL;
  for (std::size_t size = std::max(kFirstSize, stack.size());
       error == EINVAL && size <= kLargestSize; size *= 4) {
    if (stack.size() != size) {
      std::byte* memory = map_untracked(size, kPageSize);
      if (memory == nullptr) return ENOMEM;
      kernel::madvise(memory, size, MADV_NOHUGEPAGE);
      stack = {memory, size};
    }
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstack(&attributes, stack.data(), stack.size());
    bootstrap::reuse_reserve();
    // The new thread inherits this, so that no signal can reach it.
    const std::uint64_t signal_mask = kernel::set_signal_mask(kAllButSetId);
    error = ::pthread_create(&thread, &attributes, thread_main, nullptr);
    kernel::set_signal_mask(signal_mask);
  }
  return error;
}

bool map_identity() {
  std::byte* page = map_untracked(to_bytes(Pages{1} + GatePages::kSize).count, kPageSize);
  desk.identity = kernel::page_of(page);
  return page != nullptr && kernel::madvise(page, kPageSize, MADV_WIPEONFORK) == 0;
}

void read_token() {
  std::memcpy(desk.token.emplace().data(), kernel::pointer_to(desk.identity), sizeof(Token));
  if (*desk.token != Token{}) return;
  // Zeros mean that this child's userfaultfd has closed, and that its whole heap reads as zeros.
  report(
      {"stopping a child of ", program_invocation_short_name, ": fard has let go of its memory"});
  stop_process();
}

/// Returns false for lack of memory.
bool lay_desk(bool is_known) {
  desk.token.reset();
  desk.problem = {};
  desk.may_adopt = false;
  desk.errand = nullptr;
  can_adopt = own_memory::set_aside();
  std::byte* area = map_untracked(to_bytes(Staging::kSize).count, kChunkSize);
  desk.staging_area = kernel::page_of(area);
  if (is_known) read_token();
  return area != nullptr && (is_known || map_identity());
}

/// The fork of a program that had a guest has its identity page, just below its gate.
bool find_inherited_identity() {
  ProcFile smaps("/proc/thread-self/smaps");
  std::optional<PageNumber> candidate;
  for (SmapsArea area; const std::optional<std::string_view> line = smaps.next_line();) {
    if (!area.read(*line)) continue;
    if (candidate && area.range.first == *candidate + Pages{1} && area.has("uw")) {
      desk.identity = *candidate;
      return true;
    }
    const bool fits = area.range.size() == Pages{1} && area.has("wf") && area.has("um");
    candidate = fits ? std::optional(area.range.first) : std::nullopt;
  }
  return false;
}

}  // namespace

Started start(bool is_known) {
  started = {};
  progress = kStarting;
  const int error = lay_desk(is_known) ? create_thread(evictor_thread) : ENOMEM;
  if (error != 0) {
    desk.problem.add({"cannot start the evictor thread: ", describe_errno(error)});
    return {.problem = desk.problem.view()};
  }
  while (progress == kStarting) kernel::wait_while(progress, kStarting);
  if (started.channel != nullptr) return started;
  ::pthread_join(evictor_thread, nullptr);
  if (is_known) {
    // It may go on without an evictor only if its faults are still answered.
    kernel::madvise(PageRange::of(desk.identity, Pages{1}), MADV_DONTNEED_LOCKED);
    read_token();
  }
  return {.problem = desk.problem.view()};
}

void allow_adoption() { desk.may_adopt = can_adopt; }

void send_on(void (*errand)()) {
  const Channel* channel = this_process().channel;
  if (channel == nullptr) return;
  for (void (*none)() = nullptr; !desk.errand.compare_exchange_strong(none, errand);
       none = nullptr) {
    kernel::sleep_us(50);
  }
  hints::wake_evictor(*channel);
  while (desk.errand == errand && progress == kServing) kernel::sleep_us(50);
}

void await_adoption() {
  const Channel* channel = this_process().channel;
  if (channel == nullptr) return;
  send_on([] {});
  while (channel->findings.count != 0 && progress == kServing) kernel::sleep_us(50);
}

void dismiss() {
  ThisProcess& process = this_process();
  Channel* channel = process.channel;
  const std::span line_area = process.line_area;
  const auto thread = static_cast<pid_t>(channel->evictor_thread.load());
  {
    const LayoutLock lock;
    tracker::dismiss_evictor();
    while (progress == kServing) kernel::wait_while(progress, kServing);
    process.channel = nullptr;
    kernel::munmap(kernel::pointer_to(desk.staging_area), to_bytes(Staging::kSize).count);
  }
  ::pthread_join(evictor_thread, nullptr);
  kernel::await_end_of(thread);
  // Another thread could still be using these.
  if (thread_count::of_program() != 1) return;
  process.line_area = {};
  process.has_opened_line_area = false;
  kernel::munmap(line_area.data(), line_area.size());
  kernel::munmap(channel, sizeof(Channel));
}

std::string_view serve_as_guest() {
  desk.is_guest = true;
  Adoption::expect_raw_calls();
  if (!lay_desk(find_inherited_identity())) return "cannot map memory";
  if (!can_adopt) return "this kernel has no transparent huge pages, by which far knows stacks";
  Evictor evictor(desk);
  if (!evictor.attach()) return desk.problem.view();
  tracker::on_attached(evictor.channel(), evictor.doorbell(), desk.identity);
  crash::arm(evictor.channel());
  allow_adoption();
  evictor.serve();
  return "fard has dismissed its evictor";
}

}  // namespace far::shim::evictor
