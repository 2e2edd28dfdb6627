#include "preload/hints.h"

#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/thread_role.h"

namespace far::shim::hints {
namespace {

using Kind = Hint::Kind;

/// A program's thread has no descriptor to fard, and the doorbell page would make it wait. So it
/// signals the evictor, which has this signal blocked. glibc keeps it from programs, and sends it
/// only to single threads, so reading it there takes nothing from anyone.
constexpr unsigned kBellSignal = 32;
constexpr std::size_t kFetchesInStep = 64;

Channel* channel() { return this_process().channel.load(std::memory_order_acquire); }

bool push(Channel& shared, std::span<const Hint> hints) {
  const std::uint32_t most =
      hints.front().kind == Kind::fetch ? HintRing::kMostWithFetches : HintRing::kCapacity;
  std::optional<std::uint32_t> place =
      shared.hints.reserve(static_cast<std::uint32_t>(hints.size()), most);
  if (!place) return false;
  for (const Hint& hint : hints) shared.hints.fill((*place)++, hint);
  return true;
}

void ring(Channel& shared) {
  if (shared.hints.ring()) wake_evictor(shared);
}

bool post_all(std::span<const Hint> hints) {
  Channel* shared = channel();
  if (shared == nullptr) return true;
  const bool taken = push(*shared, hints);
  ring(*shared);
  return taken;
}

constexpr auto kHintsByAdvice =
    std::to_array<std::pair<int, Kind>>({{MADV_WILLNEED, Kind::fetch},
                                         {MADV_COLD, Kind::cold},
                                         {MADV_PAGEOUT, Kind::evict},
                                         {MADV_NORMAL, Kind::normal},
                                         {MADV_SEQUENTIAL, Kind::sequential},
                                         {MADV_RANDOM, Kind::random}});

}  // namespace

bool post(Kind kind, PageRange range) {
  return range.empty() || post_all(std::array{Hint{kind, range}});
}

std::size_t post_fetches(std::span<const void* const> addresses, std::size_t size) {
  Channel* shared = channel();
  if (shared == nullptr) return addresses.size();
  std::size_t taken = 0;
  while (taken < addresses.size()) {
    std::array<Hint, kFetchesInStep> hints;
    const std::size_t count = std::min(addresses.size() - taken, hints.size());
    for (std::size_t index = 0; index < count; ++index) {
      hints[index] = {Kind::fetch, kernel::pages_touched(addresses[taken + index], size)};
    }
    if (!push(*shared, std::span(hints).first(count))) break;
    taken += count;
  }
  ring(*shared);
  return taken;
}

void post_sample(Kind kind, PageRange sample) {
  Channel* shared = channel();
  if (shared == nullptr) return;
  const std::optional<std::uint32_t> place = shared->hints.reserve(1, HintRing::kMostWithSamples);
  if (place) shared->hints.fill(*place, {kind, sample});
  ring(*shared);
}

bool post_phase(std::string_view name) {
  std::array<Hint, kLongestPhaseName / sizeof(PageRange)> parts;
  std::size_t count = 0;
  for (; !name.empty(); ++count) {
    const std::size_t length = std::min(name.size(), sizeof(PageRange));
    std::memcpy(static_cast<void*>(&parts[count].range), name.data(), length);
    name.remove_prefix(length);
    parts[count].kind = name.empty() ? Kind::phase : Kind::name_part;
  }
  return post_all(std::span(parts).first(count));
}

void on_advice(PageRange range, int advice) {
  for (const auto& [known, kind] : kHintsByAdvice) {
    if (known == advice) post(kind, range);
  }
}

void wake_evictor(const Channel& channel) {
  if (!may_call_freely()) return;
  const kernel::ErrnoGuard keep_errno;
  ::tgkill(::getpid(), static_cast<pid_t>(channel.evictor_thread.load()), kBellSignal);
}

Fd open_bell() {
  const std::uint64_t mask = 1ULL << (kBellSignal - 1);
  return Fd(::syscall(SYS_signalfd4, -1, &mask, sizeof mask, SFD_NONBLOCK | SFD_CLOEXEC));
}

void silence(const Fd& bell) {
  std::array<signalfd_siginfo, 8> rings{};
  [[maybe_unused]] const ssize_t size = ::read(bell.get(), rings.data(), sizeof rings);
}

}  // namespace far::shim::hints
