#include "tests/programs/torture/area.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tests/programs/compat/expect.h"

namespace far::torture {
namespace {

using Cell = std::array<std::uint64_t, kCell / sizeof(std::uint64_t)>;

/// Every word shows its stamp in the upper half, so that a report tells whose bytes were found.
Cell bytes_of(Stamp stamp) {
  Cell cell{};
  if (stamp == 0) return cell;
  for (std::uint32_t index = 0; index < cell.size(); ++index) {
    cell[index] = std::uint64_t{stamp} << 32U | (stamp * 0x9e3779b1U + index * 0x85ebca6bU);
  }
  return cell;
}

std::size_t units_in(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit; }

template <typename Array>
auto covering(Array& array, Range range, std::size_t unit) {
  return std::span(array).first(units_in(range.end, unit)).subspan(range.begin / unit);
}

}  // namespace

std::span<PageState> Area::pages(Range range) { return covering(pages_, range, kPage); }

void Area::adopt(Kind kind, Memory memory) {
  kind_ = kind;
  memory_ = memory;
  note_zeros(all());
  std::ranges::fill(pages(all()), PageState{});
}

void Area::move_to(Memory memory) {
  const Range added{units_in(memory_.size(), kCell) * kCell, memory.size()};
  memory_ = memory;
  if (added.begin >= added.end) return;
  PageState last = pages_[(added.begin - 1) / kPage];
  last.seam = false;
  std::ranges::fill(pages(added), last);
  note_zeros(added);
}

void Area::narrow_to(Range range) {
  note_copy(range, 0);
  const auto kept = pages(range);
  std::memmove(pages_.data(), kept.data(), kept.size_bytes());
  memory_ = memory(range);
}

void Area::note_zeros(Range range) {
  std::ranges::fill(covering(stamps_, range, kCell), 0);
  for (PageState& page : pages(range)) page.freed = false;
}

void Area::note_copy(Range source, std::size_t target) {
  const auto copied = covering(stamps_, source, kCell);
  std::memmove(&stamps_[target / kCell], copied.data(), copied.size_bytes());
}

void Area::note_seams(Range range) {
  pages_[range.begin / kPage].seam = true;
  if (range.end < memory_.size()) pages_[range.end / kPage].seam = true;
}

void Area::write(Range range, Stamp& next) {
  for (std::size_t at = range.begin; at < range.end; at += kCell) {
    stamps_[at / kCell] = next;
    std::memcpy(&memory_[at], bytes_of(next++).data(), std::min(kCell, range.end - at));
  }
}

void Area::check(Range range) const {
  // The copy keeps what was seen for the report, even if the wrong bytes do not last.
  std::array<std::byte, kCell> seen{};
  for (std::size_t at = range.begin; at < range.end; at += kCell) {
    const std::size_t size = std::min(kCell, range.end - at);
    std::memcpy(seen.data(), &memory_[at], size);
    if (std::memcmp(seen.data(), bytes_of(stamps_[at / kCell]).data(), size) != 0) {
      report_mismatch(at, seen.data());
    }
  }
}

void Area::stamp(Range range, Stamp& next) {
  for (Stamp& stamp : covering(stamps_, range, kCell)) stamp = next++;
}

void Area::predict(std::size_t offset, Memory bytes) const {
  for (std::size_t size = 0; !bytes.empty(); offset += size, bytes = bytes.subspan(size)) {
    size = std::min(kCell - offset % kCell, bytes.size());
    const Cell cell = bytes_of(stamps_[offset / kCell]);
    std::memcpy(bytes.data(), &std::as_bytes(std::span(cell))[offset % kCell], size);
  }
}

void Area::check_copy(std::size_t offset, Memory bytes) const {
  for (std::size_t size = 0; !bytes.empty(); offset += size, bytes = bytes.subspan(size)) {
    size = std::min(kCell - offset % kCell, bytes.size());
    Cell cell = bytes_of(stamps_[offset / kCell]);
    const Memory seen = std::as_writable_bytes(std::span(cell));
    if (std::memcmp(&seen[offset % kCell], bytes.data(), size) == 0) continue;
    std::memcpy(&seen[offset % kCell], bytes.data(), size);
    compat::complain("a gather gave wrong bytes");
    report_mismatch(offset / kCell * kCell, seen.data());
  }
}

void Area::report_mismatch(std::size_t offset, const std::byte* seen) const {
  const Cell expected = bytes_of(stamps_[offset / kCell]);
  Cell found = expected;
  std::memcpy(found.data(), seen, std::min(kCell, memory_.size() - offset));
  const auto word = std::ranges::mismatch(expected, found).in1 - expected.begin();
  compat::complain("MISMATCH with seed %lu in process %d at %p: expected %016lx, found %016lx",
                   run_seed, getpid(), &memory_[offset + word * sizeof(std::uint64_t)],
                   expected[word], found[word]);
  print_history();
  _exit(1);
}

void Area::record(const char* operation, const char* how, Range range) {
  history_[events_++ % history_.size()] = {operation, how, memory_.data() + range.begin,
                                           range.size(), getpid()};
}

void Area::print_history() const {
  compat::complain("the %s is now %#zx bytes at %p; its operations, oldest first:",
                   kind_ == Kind::region ? "region" : "block", memory_.size(), memory_.data());
  for (std::size_t index = events_ - std::min(events_, history_.size()); index < events_; ++index) {
    const Event& event = history_[index % history_.size()];
    compat::complain("  process %d: %-24s %-4s %p + %#zx", event.process, event.operation,
                     event.how, event.address, event.size);
  }
}

}  // namespace far::torture
