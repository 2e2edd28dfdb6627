// What far.h declares.

#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstring>

#include "preload/heap/heap.h"
#include "preload/heap/profiling.h"
#include "preload/heap/rules.h"
#include "preload/hints.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/rows/rows.h"
#include "preload/rows/sampling.h"
#include "preload/thread_role.h"

#pragma GCC visibility push(default)
#include "preload/include/far.h"
#pragma GCC visibility pop

namespace far::shim {
namespace {

static_assert(FAR_LONGEST_PHASE_NAME == kLongestPhaseName);

bool wraps(const void* start, std::size_t size) {
  return size > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(start);
}

int hint(Hint::Kind kind, const void* start, std::size_t size) {
  if (wraps(start, size)) return -EINVAL;
  return hints::post(kind, kernel::pages_touched(start, size)) ? 0 : -EAGAIN;
}

/// Zeros are never written back. To free the pages instead would raise an event, and wait for fard.
Status zero_local_pages(PageRange range) {
  const kernel::ErrnoGuard keep_errno;
  // A few at a time, since one that leaves after the look would have to be fetched.
  std::array<unsigned char, 64> presence;
  while (!range.empty()) {
    const PageRange part = range.within(PageRange::of(range.first, Pages{presence.size()}));
    std::byte* start = kernel::pointer_to(part.first);
    if (::mincore(start, part.length(), presence.data()) != 0) return Status::from_errno();
    for (std::size_t page = 0; page < part.size().count; ++page) {
      if ((presence[page] & 1U) != 0) std::memset(start + page * kPageSize, 0, kPageSize);
    }
    range.first = part.end;
  }
  return {};
}

bool is_section(far_section_t section) {
  const auto number = static_cast<std::uint32_t>(section);
  return number < rules::section_count() || profiling::is_named_section(number);
}

far_stats_t read(const Figures& figures) {
  return {.budget_bytes = figures.budget_bytes,
          .local_bytes = figures.local_bytes,
          .pinned_bytes = figures.kept_local_bytes,
          .pin_limit_bytes = figures.keep_limit_bytes,
          .faults = figures.faults,
          .remote_faults = figures.remote_faults,
          .fetched_bytes = figures.fetched_bytes,
          .prefetched_bytes = figures.prefetched_bytes,
          .written_bytes = figures.written_bytes,
          .evicted_bytes = figures.evicted_bytes,
          .stall_nanoseconds = figures.stall_nanoseconds,
          .phases = figures.phases,
          .line_cache_bytes = figures.line_cache_bytes,
          .line_fetched_bytes = figures.line_fetched_bytes};
}

}  // namespace
}  // namespace far::shim

using namespace far::shim;

int far_api_version() { return FAR_API_VERSION; }

far_section_t far_section(const char* name) {
  if (name == nullptr) return FAR_DEFAULT_SECTION;
  attach_now();
  return static_cast<far_section_t>(profiling::is_on() ? profiling::section_named(name)
                                                       : rules::section_named(name));
}

void* far_alloc(far_section_t section, std::size_t size, std::size_t alignment) {
  if (!is_section(section) || (alignment != 0 && !std::has_single_bit(alignment))) {
    errno = EINVAL;
    return nullptr;
  }
  ensure_started();
  void* block = heap::allocate(static_cast<std::uint32_t>(section), size, alignment);
  attach_if_due();
  if (block == nullptr) errno = ENOMEM;
  return block;
}

void far_free(void* block) {
  if (block != nullptr) heap::release(block);
}

int far_prefetch(const void* start, std::size_t size) {
  return hint(Hint::Kind::fetch, start, size);
}

std::size_t far_prefetch_batch(const void* const* addresses, std::size_t count, std::size_t size) {
  const far::kernel::ErrnoGuard keep_errno;
  const auto prefetch = profiling::is_on() ? rows::sampling::prefetch : rows::prefetch;
  return prefetch({{addresses, count}, size});
}

int far_gather(const void* const* addresses, std::size_t count, std::size_t size, void* out) {
  if (count == 0 || size == 0) return 0;
  const far::kernel::ErrnoGuard keep_errno;
  const auto gather = profiling::is_on() ? rows::sampling::gather : rows::gather;
  return -gather({{addresses, count}, size}, static_cast<std::byte*>(out));
}

int far_scatter(void* const* addresses, std::size_t count, std::size_t size, const void* in) {
  if (count == 0 || size == 0) return 0;
  const far::kernel::ErrnoGuard keep_errno;
  const auto scatter = profiling::is_on() ? rows::sampling::scatter : rows::scatter;
  return -scatter({{addresses, count}, size}, static_cast<const std::byte*>(in));
}

int far_pin(const void* start, std::size_t size) {
  attach_now();
  return hint(Hint::Kind::keep_local, start, size);
}

int far_unpin(const void* start, std::size_t size) {
  return hint(Hint::Kind::stop_keeping, start, size);
}

int far_evict(const void* start, std::size_t size) { return hint(Hint::Kind::evict, start, size); }

int far_cold(const void* start, std::size_t size) { return hint(Hint::Kind::cold, start, size); }

int far_discard(void* start, std::size_t size) {
  using namespace far;
  if (wraps(start, size)) return -EINVAL;
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  const PageRange inside{
      PageNumber::containing(address) + Pages{address % kPageSize == 0 ? 0U : 1U},
      PageNumber::containing(address + size)};
  if (inside.empty()) return 0;
  const Status zeroed = zero_local_pages(inside);
  if (!zeroed.ok()) return -zeroed.code;
  return hints::post(Hint::Kind::discard, inside) ? 0 : -EAGAIN;
}

int far_phase(const char* name) {
  const std::size_t length = name == nullptr ? 0 : ::strnlen(name, kLongestPhaseName + 1);
  if (length == 0 || length > kLongestPhaseName) return -EINVAL;
  attach_now();
  return hints::post_phase({name, length}) ? 0 : -EAGAIN;
}

int far_stats(far_section_t section, far_stats_t* stats, std::size_t size) {
  if (stats == nullptr || (section != FAR_WHOLE_JOB && !is_section(section))) return -EINVAL;
  std::memset(stats, 0, size);
  if (profiling::is_named_section(section)) section = FAR_DEFAULT_SECTION;
  if (const Channel* channel = this_process().channel) {
    const far_stats_t known =
        read(section == FAR_WHOLE_JOB ? channel->job_figures : channel->section_figures[section]);
    std::memcpy(stats, &known, std::min(size, sizeof known));
  }
  return 0;
}
