#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include "base/units.h"
#include "proto/offload_kernel.h"

/// Runs a kernel's iterations in *slices*, and puts their outcomes together. Nothing here allocates
/// or calls a library, since a node's sandbox has neither.
namespace far::offload {

struct Slice {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

/// The state follows it, and then its log: each ByteRange, with its bytes padded to a word.
struct Outcome {
  Slice slice;
  /// Fewer than the slice has means that the loop ends there.
  std::uint64_t done = 0;
  std::uint64_t log_size = 0;
};

struct ByteRange {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
};

constexpr std::uint64_t padded(std::uint64_t size) { return (size + 7) / 8 * 8; }
constexpr std::size_t size_of_state(const Shape& shape) {
  return shape.state_count * sizeof(Values::value_type);
}

/// What a program or a host sent is checked by this before any other call.
constexpr bool is_sound(const Shape& shape) {
  if (shape.state_count > kMostValues || shape.stream_count > kMostStreams) return false;
  for (std::size_t index = 0; index < shape.state_count; ++index) {
    if (shape.roles[index] > Role::unsigned_max || shape.bits[index] - 1U >= 64) return false;
  }
  return shape.counter == Shape::kNoCounter || shape.counter < shape.state_count;
}

constexpr bool is_parallel(const Shape& shape) {
  for (std::size_t index = 0; index < shape.state_count; ++index) {
    if (shape.roles[index] == Role::carried) return false;
  }
  return shape.stream_count > 0;
}

/// The bytes that a stream reads in a slice, unless they wrap around.
constexpr std::optional<ByteRange> span_of(const Stream& stream, Slice slice) {
  constexpr __int128 kEnd = __int128{1} << 56U;
  if (slice.count == 0 || slice.first > kEnd || slice.count > kEnd) return {};
  const __int128 one = stream.first + __int128{stream.step} * slice.first;
  const __int128 other = one + __int128{stream.step} * (slice.count - 1);
  const __int128 first = std::min(one, other);
  const __int128 end = std::max(one, other) + stream.size;
  if (first < 0 || end > kEnd || stream.size == 0) return {};
  return ByteRange{static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(end - first)};
}

constexpr PageRange pages_of(ByteRange span) {
  return {PageNumber::containing(span.address),
          PageNumber::containing(span.address + span.size - 1) + Pages{1}};
}

/// The values with which a slice starts that does not wait for those before it.
constexpr Values start_of(const Shape& shape, Values values, const Values& steps,
                          std::uint64_t first) {
  for (std::size_t index = 0; index < shape.state_count; ++index) {
    const Role role = shape.roles[index];
    if (role == Role::induction) values[index] += steps[index] * first;
    // The other reductions are none the worse for meeting their first value again.
    if (role == Role::sum || role == Role::exclusive_or) values[index] = 0;
  }
  return values;
}

constexpr std::uint64_t joined(Role role, unsigned bits, std::uint64_t before, std::uint64_t part) {
  const auto high = [&](std::uint64_t value) { return value << (64 - bits); };
  const bool is_below = high(part) < high(before);
  const bool is_less =
      static_cast<std::int64_t>(high(part)) < static_cast<std::int64_t>(high(before));
  switch (role) {
    case Role::sum:
      return high(before + part) >> (64 - bits);
    case Role::exclusive_or:
      return before ^ part;
    case Role::all_bits:
      return before & part;
    case Role::any_bits:
      return before | part;
    case Role::signed_min:
      return is_less ? part : before;
    case Role::signed_max:
      return is_less ? before : part;
    case Role::unsigned_min:
      return is_below ? part : before;
    case Role::unsigned_max:
      return is_below ? before : part;
    default:
      return part;
  }
}

/// Stores to adjacent addresses share an ByteRange.
class LogWriter : public Log {
 public:
  /// `room` is aligned to a word.
  explicit LogWriter(std::span<std::byte> room) : Log{place_in}, room_(room) {}

  bool has_overflowed() const { return has_overflowed_; }
  std::span<const std::byte> bytes() const { return room_.first(used_); }

 private:
  static std::byte* place_in(Log* log, std::uint64_t address, std::uint64_t size) {
    return static_cast<LogWriter*>(log)->find_place(address, size);
  }

  std::byte* find_place(std::uint64_t address, std::uint64_t size) {
    const bool continues = used_ > 0 && address - entry_at(last_).address <= entry_at(last_).size;
    const std::size_t start = continues ? last_ : used_;
    const ByteRange entry = continues ? entry_at(last_) : ByteRange{address, 0};
    const std::uint64_t offset = address - entry.address;
    const std::uint64_t length = std::max(entry.size, offset + size);
    if (start + sizeof entry + padded(length) > room_.size()) {
      has_overflowed_ = true;
      return spare_.data();
    }
    last_ = start;
    used_ = start + sizeof entry + padded(length);
    entry_at(last_) = {entry.address, length};
    return &room_[start + sizeof entry + offset];
  }
  ByteRange& entry_at(std::size_t offset) const {
    return *reinterpret_cast<ByteRange*>(&room_[offset]);
  }

  std::span<std::byte> room_;
  std::size_t used_ = 0;
  std::size_t last_ = 0;
  bool has_overflowed_ = false;
  std::array<std::byte, kLongestStore> spare_;
};

/// Calls `visit(ByteRange, bytes)` for each. Returns false, at the first, if the log is damaged.
template <typename Visit>
bool for_each_store(std::span<const std::byte> log, Visit visit) {
  while (!log.empty()) {
    ByteRange entry;
    if (log.size() < sizeof entry) return false;
    std::memcpy(&entry, log.data(), sizeof entry);
    log = log.subspan(sizeof entry);
    if (entry.size > log.size() || padded(entry.size) > log.size()) return false;
    visit(entry, log.data());
    log = log.subspan(padded(entry.size));
  }
  return true;
}

/// One Outcome with what follows it, from bytes that may be anything.
struct ParsedOutcome : Outcome {
  /// Takes it off the front of `rest`.
  static std::optional<ParsedOutcome> take(const Shape& shape, std::span<const std::byte>& rest) {
    ParsedOutcome parsed{};
    const std::size_t start = sizeof(Outcome) + size_of_state(shape);
    if (rest.size() < start) return {};
    std::memcpy(static_cast<Outcome*>(&parsed), rest.data(), sizeof(Outcome));
    if (parsed.log_size > rest.size() - start || parsed.done > parsed.slice.count) return {};
    std::memcpy(parsed.state.data(), rest.data() + sizeof(Outcome), size_of_state(shape));
    parsed.whole = rest.first(start + parsed.log_size);
    parsed.log = parsed.whole.subspan(start);
    rest = rest.subspan(parsed.whole.size());
    const bool may_store = shape.most_logged > 0 || parsed.log.empty();
    if (!may_store || !for_each_store(parsed.log, [](ByteRange, const std::byte*) {})) return {};
    return parsed;
  }

  Values state;
  std::span<const std::byte> log;
  std::span<const std::byte> whole;
};

}  // namespace far::offload
