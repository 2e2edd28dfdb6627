#include "preload/rows/sampling.h"

#include <sys/mman.h>

#include <bit>

#include "preload/heap/chunk_map.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/rows/rows.h"
#include "preload/rows/vetting.h"
#include "proto/shim_profile.h"

namespace far::shim::rows::sampling {
namespace {

/// A row has to be reported shortly before its use, or its page could leave in between.
constexpr std::size_t kRowsInStep = 256;
/// More would crowd the trace, and takes rows that nearly never miss.
constexpr std::uint32_t kMostInMillisecond = 512;

constinit std::atomic<std::int64_t> millisecond = 0;
constinit std::atomic<std::uint32_t> reported = 0;

void report(Hint::Kind kind, Rows rows) {
  if (chunk_map::departures() == Pages{}) return;
  if (const std::int64_t now = kernel::now_ms(); millisecond.exchange(now) != now) reported = 0;
  const auto row_size = static_cast<std::uint32_t>(std::min(rows.size, RowPart::kLongestRow));
  for (std::size_t row = 0; row < rows.addresses.size(); ++row) {
    std::uint64_t address = rows.address(row);
    for (std::size_t left = rows.size; left > 0;) {
      const PageNumber page = PageNumber::containing(address);
      const auto offset = static_cast<std::uint16_t>(address % kPageSize);
      const auto length = static_cast<std::uint16_t>(std::min(left, kPageSize - offset));
      address += length, left -= length;
      if (!is_sampled_for_rows(page)) continue;
      if (reported++ >= kMostInMillisecond) return;
      hints::post_sample(kind,
                         std::bit_cast<PageRange>(RowSample{page, {offset, length, row_size}}));
    }
  }
}

template <typename Byte>
int copy(Rows rows, Byte* buffer, int access, int (*call)(Rows, Byte*)) {
  // A call that fails must change no byte, so all of it is checked before the first step.
  const Verdict verdict = vet(rows, buffer, access);
  if (verdict.error != 0 || verdict.must_be_plain) return call(rows, buffer);
  for (std::size_t first = 0; first < rows.addresses.size(); first += kRowsInStep) {
    const Rows part = rows.part(first, kRowsInStep);
    report(Hint::Kind::row_used, part);
    if (const int error = call(part, buffer + first * rows.size)) return error;
  }
  return 0;
}

}  // namespace

int gather(Rows rows, std::byte* out) { return copy(rows, out, PROT_READ, rows::gather); }

int scatter(Rows rows, const std::byte* in) { return copy(rows, in, PROT_WRITE, rows::scatter); }

std::size_t prefetch(Rows rows) {
  // Nothing has checked this size, and longer rows come as pages anyway.
  if (rows.size <= kPageSize) report(Hint::Kind::row_expected, rows);
  return rows::prefetch(rows);
}

}  // namespace far::shim::rows::sampling
