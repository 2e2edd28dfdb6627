#include "preload/evictor/staging.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstring>

#include "base/mapping.h"
#include "preload/heap/chunk_map.h"
#include "preload/heap/exit_words.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"

namespace far::shim {
namespace {

/// A fard that keeps the evictor waiting for longer may have died.
constexpr std::int64_t kLongestWaitMs = 10;

using kernel::is_locked;
using kernel::pointer_to;

/// A prefetch never faults, and the page then arrives while the kernel is moving it.
void warm(PageNumber page) {
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t offset = 0; offset < kPageSize; offset += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(pointer_to(page)) + offset, 0, 2);
  }
}

/// mincore does not tell a page that is missing from one that is in swap.
void find_surely_missing(const Fd& pagemap, PageRange run, std::byte* flags) {
  constexpr unsigned kPresentOrSwappedShift = 62;
  std::array<std::uint64_t, kChunkPages.count> entries;
  for (; !run.empty(); run.first = run.first + kChunkPages) {
    const std::size_t count = std::min(run.size(), kChunkPages).count;
    const std::size_t length = count * sizeof entries[0];
    const auto offset = static_cast<off_t>(run.first.index * sizeof entries[0]);
    if (::pread(pagemap.get(), entries.data(), length, offset) != static_cast<ssize_t>(length))
      return;
    for (const std::uint64_t entry : std::span(entries).first(count)) {
      if (entry >> kPresentOrSwappedShift == 0) *flags |= Task::kSurelyMissing;
      ++flags;
    }
  }
}

/// fard cannot, since the program could hold a lock that this takes.
void free_buffers(Channel& channel) {
  const auto free_inside = [](auto& buffer) {
    const auto* start = reinterpret_cast<const std::byte*>(&buffer);
    kernel::madvise(
        {kernel::page_of(start + kPageSize - 1), kernel::page_of(start + sizeof buffer)},
        MADV_REMOVE);
  };
  free_inside(channel.task.runs);
  free_inside(channel.task.digests);
  free_inside(channel.outbox);
  free_inside(channel.inbox);
}

/// The thread may be killed or stopped between any two instructions, and `far core` reads this.
void note_move(LastMove& note, PageRange source, PageNumber target) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  note.source.end = {};
  std::atomic_signal_fence(std::memory_order_seq_cst);
  note.source.first = source.first;
  note.target = target;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  note.source.end = source.end;
}

}  // namespace

Status Staging::open(PageNumber area, const Connection& connection) {
  connection_ = &connection;
  bin_ = PageRange::of(area, Pages{kTaskPages});
  huge_bin_ = PageRange::of(bin_.end, kChunkPages);
  spares_ = PageRange::of(huge_bin_.end, kChunkPages * kSpares);
  landing_ = PageRange::of(spares_.end, Pages{kTaskPages});
  doorbell_ = landing_.end;

  const PageRange whole = PageRange::of(area, kSize);
  if (kernel::madvise(whole, MADV_DONTFORK) != 0) return Status::from_errno();
  kernel::madvise(whole, MADV_NOHUGEPAGE);
  kernel::madvise({huge_bin_.first, spares_.end}, MADV_HUGEPAGE);

  Result<Userfault> second = Userfault::create(connection.device());
  if (!second.ok()) return second.status();
  eventless_ = std::move(*second);
  Status status = eventless_.handshake(Userfault::Events::none);
  if (status.ok()) status = eventless_.watch({bin_.first, huge_bin_.end}, Userfault::Mode::marked);
  if (status.ok())
    status = connection.heap().watch({spares_.first, whole.end}, Userfault::Mode::marked);
  return status;
}

void Staging::run(Channel& channel) {
  Task& task = channel.task;
  if (task.kind == Task::Kind::survey) return survey(channel);
  if (task.run_count == 0 && task.install_count == 0) return free_buffers(channel);
  const exit_words::EvictionGuard under_way;
  // The program's mlockall locks this area too, and the kernel would move locked pages into it.
  untidy_ = untidy_ || is_locked(landing_.first);
  interrupted_ = untidy_;
  std::size_t position = 0;
  std::size_t installed = 0;
  for (const PageRange run : std::span(task.runs).first(task.run_count)) {
    // A thread may be waiting for these, so each goes in as soon as there is a page for it.
    while (installed < task.install_count && (spare_filled_[0] || spare_filled_[1])) {
      install(installed++, channel);
    }
    const bool huge = task.recycle != 0 && run.size() == kChunkPages && !interrupted_ &&
                      exit_words::movable_start_of(run) == run;
    const Pages done = huge ? evict_huge(run, position, channel) : Pages{};
    evict({run.first + done, run.end}, position + done.count, channel);
    note_move(task.last_move, {}, {});
    position += run.size().count;
  }
  while (installed < task.install_count) install(installed++, channel);
}

Progress Staging::move(PageRange source, PageNumber target, Task& task) const {
  using Answer = MoveLock::Answer;
  Answer answer = task.lock.begin_move();
  if (answer == Answer::wait) {
    const std::int64_t limit_ms = kernel::now_ms() + kLongestWaitMs;
    while ((answer = task.lock.begin_move()) == Answer::wait && kernel::now_ms() < limit_ms) {
      ::sched_yield();
    }
  }
  if (answer != Answer::move) return {{}, {EAGAIN}};
  const Progress progress = connection_->heap().move(source, target);
  if (task.lock.end_move()) connection_->nudge();
  return progress;
}

void Staging::take(PageRange left, PageNumber landing, std::size_t position,
                   Channel& channel) const {
  chunk_map::mark(left);
  Task& task = channel.task;
  for (PageNumber page = landing; page < landing + left.size(); ++page, ++position) {
    const auto* content = static_cast<const std::byte*>(pointer_to(page));
    const Digest& held = task.digests[position];
    const bool is_same = held != Digest{} && digest_(task.key, content) == held;
    if (!is_same) std::memcpy(&channel.outbox[position * kPageSize], content, kPageSize);
    // Only once its bytes are in the outbox, as `far core` may read this at any moment.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    task.outcomes[position] = is_same ? Outcome::unchanged : Outcome::moved;
  }
}

void Staging::survey(Channel& channel) {
  // A discard that is still removing pages holds the address space's lock, which this waits for.
  kernel::mprotect(pointer_to(doorbell_), kPageSize, PROT_READ | PROT_WRITE);
  const Fd pagemap(this_process().line_area.empty()
                       ? -1
                       : ::open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
  std::byte* flags = channel.outbox.data();
  for (const PageRange run : std::span(channel.task.runs).first(channel.task.run_count)) {
    kernel::find_resident(run, reinterpret_cast<unsigned char*>(flags));
    if (pagemap.valid()) find_surely_missing(pagemap, run, flags);
    flags += run.size().count;
  }
}

void Staging::evict(PageRange run, std::size_t position, Channel& channel) {
  Pages reach = kChunkPages;
  while (!run.empty() && !interrupted_) {
    const PageRange part =
        exit_words::movable_start_of(run.within(PageRange::of(run.first, reach)));
    if (part.empty()) {
      channel.task.outcomes[position++] = Outcome::busy;
      ++run.first;
      continue;
    }
    const PageNumber target = landing_.first + landed_;
    warm(part.first);
    note_move(channel.task.last_move, part, target);
    const Progress progress = move(part, target, channel.task);
    const int code = progress.status.code;
    Pages done = progress.done;
    // Were a page ever moved without being counted, it would otherwise be thrown away.
    if (code == EEXIST && !kernel::is_resident(run.first)) done = Pages{1};

    if (done > Pages{}) {
      take(PageRange::of(run.first, done), target, position, channel);
      landed_ += done;
      reach = std::min(reach * 2, kChunkPages);
    } else if (code == EINVAL && part.size() > Pages{1}) {
      // It may span two mappings, of which only one is locked or read-only.
      reach = part.size() / 2;
    } else {
      note_refusal(run.first, code, channel.task.outcomes[position]);
      done = Pages{1};
    }
    run.first = run.first + done;
    position += done.count;
  }
}

void Staging::note_refusal(PageNumber page, int code, Outcome& outcome) {
  if (code == ENOENT) {
    outcome = Outcome::missing;
  } else if (code == EBUSY) {
    outcome = Outcome::busy;
    busy_[busy_count_++] = page;
  } else if (code == EINVAL && !is_locked(landing_.first)) {
    outcome = is_locked(page) ? Outcome::locked : Outcome::read_only;
  } else {
    // Anything but EAGAIN means that the program's mlockall has locked or filled the landing area.
    interrupted_ = true;
    untidy_ = untidy_ || code != EAGAIN;
  }
}

PageRange Staging::spare(std::size_t index) const {
  return PageRange::of(spares_.first + kChunkPages * index, kChunkPages);
}

bool Staging::empty_spare(std::size_t index) {
  if (!spare_filled_[index]) return true;
  spare_filled_[index] = eventless_.move(spare(index), huge_bin_.first).done != kChunkPages;
  kernel::madvise(huge_bin_, MADV_DONTNEED_LOCKED);
  untidy_ = untidy_ || spare_filled_[index];
  return !spare_filled_[index];
}

Pages Staging::evict_huge(PageRange run, std::size_t position, Channel& channel) {
  const std::size_t index = spare_filled_[0] ? 1 : 0;
  // A chunk that is huge already passes at once. Another sheds its page table, once, for good.
  if (!empty_spare(index) || kernel::madvise(run, kCollapse) != 0) return {};
  note_move(channel.task.last_move, run, spare(index).first);
  const Progress progress = move(run, spare(index).first, channel.task);
  if (progress.status.code == EEXIST) untidy_ = true;
  spare_filled_[index] = progress.done > Pages{};
  take(PageRange::of(run.first, progress.done), spare(index).first, position, channel);
  return progress.done;
}

void Staging::install(std::size_t number, Channel& channel) {
  if (interrupted_) return;
  Task::Install& order = channel.task.installs[number];
  const std::size_t index = spare_filled_[1] ? 1 : 0;
  const PageRange page = spare(index);
  if (order.zeros == 0) {
    std::memcpy(pointer_to(page.first), &channel.inbox[number * kChunkSize], kChunkSize);
  } else if (spare_filled_[index] || kernel::madvise(page, MADV_POPULATE_WRITE) != 0) {
    std::memset(pointer_to(page.first), 0, kChunkSize);
  }
  kernel::madvise(page, kCollapse);
  const Progress progress = move(page, order.first, channel.task);
  order.pages_done = static_cast<std::uint32_t>(progress.done.count);
  spare_filled_[index] = progress.done != kChunkPages;
  interrupted_ = progress.status.code == EAGAIN;
}

void Staging::tidy_up() {
  const PageRange landed = PageRange::of(landing_.first, std::exchange(landed_, Pages{}));
  if (!landed.empty()) {
    untidy_ = untidy_ || eventless_.move(landed, bin_.first).done != landed.size();
    kernel::madvise(PageRange::of(bin_.first, landed.size()), MADV_DONTNEED_LOCKED);
  }
  if (untidy_) reset();

  // A page shared by fork stays unmovable even after the child exits; a write fault makes it ours.
  const auto busy = std::span(busy_).first(std::exchange(busy_count_, 0));
  for (std::size_t start = 0, end = 0; start < busy.size(); start = end) {
    for (end = start + 1; end < busy.size() && busy[end] == busy[end - 1] + Pages{1};) ++end;
    kernel::madvise(PageRange::of(busy[start], Pages{end - start}), MADV_POPULATE_WRITE);
  }
}

void Staging::drop_spares() {
  for (std::size_t index = 0; index < kSpares; ++index) empty_spare(index);
  if (untidy_) reset();
}

void Staging::reset() {
  const PageRange whole{bin_.first, landing_.end};
  ::munlock(pointer_to(whole.first), whole.length());
  kernel::madvise(whole, MADV_DONTNEED_LOCKED);
  spare_filled_ = {};
  untidy_ = false;
}

}  // namespace far::shim
