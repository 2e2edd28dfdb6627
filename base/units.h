#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>

namespace far {

inline constexpr std::size_t kPageSize = 4096;

/// An amount of one unit. Amounts of different units do not mix.
template <typename Unit>
struct Amount {
  std::uint64_t count = 0;

  constexpr Amount() = default;
  constexpr explicit Amount(std::uint64_t initial) : count(initial) {}
  constexpr auto operator<=>(const Amount&) const = default;
  constexpr Amount operator+(Amount other) const { return Amount{count + other.count}; }
  constexpr Amount operator-(Amount other) const { return Amount{count - other.count}; }
  constexpr Amount operator*(std::uint64_t factor) const { return Amount{count * factor}; }
  constexpr Amount operator/(std::uint64_t divisor) const { return Amount{count / divisor}; }
  constexpr Amount& operator+=(Amount other) { return *this = *this + other; }
  constexpr Amount& operator-=(Amount other) { return *this = *this - other; }
  /// The difference, or nothing where `other` is larger.
  constexpr Amount beyond(Amount other) const { return *this > other ? *this - other : Amount{}; }
};

using Bytes = Amount<struct ByteUnit>;
using Pages = Amount<struct PageUnit>;

constexpr Bytes kib(std::uint64_t count) { return Bytes{count << 10U}; }
constexpr Bytes mib(std::uint64_t count) { return Bytes{count << 20U}; }
constexpr Bytes gib(std::uint64_t count) { return Bytes{count << 30U}; }
constexpr Bytes to_bytes(Pages pages) { return Bytes{pages.count * kPageSize}; }
/// Rounds up.
constexpr Pages to_pages(Bytes bytes) { return Pages{(bytes.count + kPageSize - 1) / kPageSize}; }

/// The size of a huge page, of the largest line and of the largest transfer.
inline constexpr Pages kChunkPages{512};
inline constexpr std::size_t kChunkSize = to_bytes(kChunkPages).count;
inline constexpr Bytes kShortestLine{64};

/// A virtual address divided by the page size.
struct PageNumber {
  std::uint64_t index = 0;

  static constexpr PageNumber containing(std::uint64_t address) { return {address / kPageSize}; }
  constexpr std::uint64_t address() const { return index * kPageSize; }
  constexpr PageNumber rounded_down(Pages unit) const { return {index - index % unit.count}; }
  constexpr auto operator<=>(const PageNumber&) const = default;
  constexpr PageNumber operator+(Pages pages) const { return {index + pages.count}; }
  constexpr PageNumber operator-(Pages pages) const { return {index - pages.count}; }
  constexpr Pages operator-(PageNumber other) const { return Pages{index - other.index}; }
  constexpr PageNumber& operator++() { return *this = {index + 1}; }
};

/// The pages from `first` up to, and not including, `end`.
struct PageRange {
  PageNumber first;
  PageNumber end;

  static constexpr PageRange of(PageNumber start, Pages size) { return {start, start + size}; }
  static constexpr PageRange covering(std::uint64_t address, Bytes size) {
    return of(PageNumber::containing(address), to_pages(size));
  }
  constexpr bool operator==(const PageRange&) const = default;
  constexpr bool empty() const { return end <= first; }
  constexpr Pages size() const { return empty() ? Pages{} : end - first; }
  constexpr std::size_t length() const { return to_bytes(size()).count; }
  constexpr bool contains(PageNumber page) const { return first <= page && page < end; }
  constexpr PageRange within(PageRange other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  constexpr bool overlaps(PageRange other) const { return !within(other).empty(); }
};

}  // namespace far
