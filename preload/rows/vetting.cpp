#include "preload/rows/vetting.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/kernel.h"
#include "preload/protections.h"

namespace far::shim::rows {
namespace {

/// It bounds the work where each row has a mapping of its own.
constexpr std::size_t kRowsInStep = 1024;

/// Both ends belong to it.
struct Stretch {
  static Stretch of(const void* start, std::size_t size) {
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    return {first, first + size - 1};
  }
  bool wraps() const { return last < first; }
  bool overlaps(Stretch other) const { return first <= other.last && other.first <= last; }
  PageRange pages() const {
    return {PageNumber::containing(first), PageNumber::containing(last) + Pages{1}};
  }
  /// This asks about every mapping there, and touches no page.
  bool is_mapped() const {
    const PageRange range = pages();
    return last <= INTPTR_MAX && (kernel::call(SYS_msync, static_cast<long>(range.first.address()),
                                               static_cast<long>(range.length()), MS_ASYNC) == 0 ||
                                  errno != ENOMEM);
  }

  std::uintptr_t first = 0;
  std::uintptr_t last = 0;
};

/// The least and the greatest address among those `within`.
Stretch starts_of(Rows rows, Stretch within) {
  Stretch starts{UINTPTR_MAX, 0};
  for (std::size_t row = 0; row < rows.addresses.size(); ++row) {
    const std::uintptr_t address = rows.address(row);
    if (address - within.first > within.last - within.first) continue;
    starts = {std::min(starts.first, address), std::max(starts.last, address)};
  }
  return starts;
}

/// Whether the rows from `starts` all pass a test that is slow, but can judge any stretch. Rows
/// usually lie in a few tables, so it takes them together, and halves only a group that fails.
template <typename Test>
bool all_pass(Rows rows, Stretch starts, Test passes) {  // NOLINT(misc-no-recursion): 64 deep.
  if (passes(Stretch{starts.first, starts.last + rows.size - 1})) return true;
  if (starts.first == starts.last) return false;
  const std::uintptr_t middle = starts.first + (starts.last - starts.first) / 2;
  return all_pass(rows, starts_of(rows, {starts.first, middle}), passes) &&
         all_pass(rows, starts_of(rows, {middle + 1, starts.last}), passes);
}

}  // namespace

Verdict vet(Rows rows, const std::byte* buffer, int access) {
  const std::size_t count = rows.addresses.size();
  if (count > PTRDIFF_MAX / std::max(rows.size, sizeof(void*))) return {EINVAL};
  const Stretch list =
      Stretch::of(static_cast<const void*>(rows.addresses.data()), count * sizeof(void*));
  const Stretch packed = Stretch::of(buffer, count * rows.size);
  if (list.wraps() || packed.wraps()) return {EINVAL};
  if (!list.is_mapped() || !packed.is_mapped()) return {EFAULT};

  Verdict verdict{.must_be_plain = list.overlaps(packed)};
  const auto is_free = [&](Stretch some) {
    return !some.overlaps(packed) && !some.overlaps(list) &&
           !(protections::are_noted && protections::may_lack(some.pages(), access));
  };
  for (std::size_t first = 0; first < count; first += kRowsInStep) {
    const Rows part = rows.part(first, kRowsInStep);
    const Stretch starts = starts_of(part, {0, UINTPTR_MAX});
    if (starts.last + (rows.size - 1) < starts.last) return {EINVAL};
    if (!all_pass(part, starts, [](Stretch some) { return some.is_mapped(); })) return {EFAULT};
    verdict.must_be_plain = verdict.must_be_plain || !all_pass(part, starts, is_free);
  }
  return verdict;
}

}  // namespace far::shim::rows
