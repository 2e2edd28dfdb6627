#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "base/units.h"

/// The data connection's frames, little-endian and without padding.
///
///   host: Hello, then any number of { Request, its Ranges, and for a write their pages }
///   node: Reply, then for each request, in order, { Reply, and for a read its pages }
///
/// A read of short lines is { Request, their size, their Lines }, and is answered with
/// { Reply, every line, every tag }.
///
/// Nothing follows a refusal, so a host can aim its receives at their targets before replies come.
/// RDMA carries the Hello and its Reply as private data. The version also covers what follows an
/// accepting Reply there, in transport/rdma/welcome.h.
namespace far::frames {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t kMagic = 0x64726166;  // "fard"
inline constexpr std::uint16_t kVersion = 4;
/// The most pages, and so the most ranges, in one request.
inline constexpr std::size_t kMostPages = kChunkPages.count;
inline constexpr std::size_t kMostLines = 512;
inline constexpr std::size_t kTagSize = 16;
/// The lines of one request, with their tags, come to less than this.
inline constexpr std::size_t kLineBytesLimit = kib(128).count;

enum class Verdict : std::uint16_t {
  accepted,
  malformed,
  other_version,
  oversized,
  wrong_secret,
  stale_epoch,
  too_many_connections,
  unknown_slab,
  out_of_range,
  no_resources,
  replayed,
  read_only,
};

struct Hello {
  std::uint32_t magic = kMagic;
  std::uint16_t version = kVersion;
  /// One on the connection that carries demand reads, which the node serves first.
  std::uint16_t urgent = 0;
  std::uint64_t session = 0;
  std::uint64_t epoch = 0;
  /// Random. A node takes each only once.
  std::uint64_t nonce = 0;
  /// Covers all of the above, under the session's secret: see transport/proof.h.
  std::array<std::uint8_t, 16> proof{};
};

enum class Action : std::uint16_t { read = 1, write = 2, read_lines = 3 };

struct Request {
  Action action = Action::read;
  /// Or lines.
  std::uint16_t ranges = 0;
  /// Echoed in the reply. The Hello counts as zero.
  std::uint32_t sequence = 0;
};

struct Range {
  std::uint64_t slab = 0;
  Pages offset;
  Pages size;
};

using LineSize = std::uint32_t;

/// Where a short line and its tag are, in bytes from the start of their slab.
struct Line {
  std::uint64_t slab = 0;
  std::uint32_t offset = 0;
  std::uint32_t tag_offset = 0;
};

struct Reply {
  std::uint16_t version = kVersion;
  Verdict verdict = Verdict::accepted;
  std::uint32_t sequence = 0;
};

static_assert(sizeof(Hello) == 48 && sizeof(Request) == 8 && sizeof(Range) == 24 &&
              sizeof(Line) == 16 && sizeof(Reply) == 8);
inline constexpr std::size_t kLargestRequest = sizeof(Request) + kMostPages * sizeof(Range);
inline constexpr std::size_t kBeforeLines = sizeof(Request) + sizeof(LineSize);
static_assert(kBeforeLines + kMostLines * sizeof(Line) <= kLargestRequest);

template <typename Frame>
std::span<const std::byte> bytes_of(const Frame& frame) {
  return std::as_bytes(std::span(&frame, 1));
}

/// `bytes` must hold a whole one, at any alignment.
template <typename Frame>
Frame load(std::span<const std::byte> bytes) {
  Frame frame;
  std::memcpy(&frame, bytes.data(), sizeof frame);
  return frame;
}

/// What the start of some input holds. Accepted with a `length` of zero means that more must come.
template <typename Frame>
struct Parsed {
  Verdict verdict = Verdict::accepted;
  std::size_t length = 0;
  Frame frame{};
};

inline Parsed<Hello> parse_hello(std::span<const std::byte> input) {
  // Another version's Hello may be shorter, so judge the magic and the version as they come.
  if (input.size() < sizeof kMagic + sizeof kVersion) return {};
  if (load<std::uint32_t>(input) != kMagic) return {Verdict::malformed};
  if (load<std::uint16_t>(input.subspan(sizeof kMagic)) != kVersion) {
    return {Verdict::other_version};
  }
  if (input.size() < sizeof(Hello)) return {};
  const auto hello = load<Hello>(input);
  if (hello.urgent > 1) return {Verdict::malformed};
  return {Verdict::accepted, sizeof hello, hello};
}

/// Of the request at the start of `input`.
inline Range range_at(std::span<const std::byte> input, std::size_t index) {
  return load<Range>(input.subspan(sizeof(Request) + index * sizeof(Range)));
}

inline LineSize line_size_of(std::span<const std::byte> input) {
  return load<LineSize>(input.subspan(sizeof(Request)));
}
inline Line line_at(std::span<const std::byte> input, std::size_t index) {
  return load<Line>(input.subspan(kBeforeLines + index * sizeof(Line)));
}

/// Whether one request may ask for `count` lines of that size.
constexpr Verdict judge_lines(std::size_t count, std::uint64_t size) {
  if (count == 0 || !std::has_single_bit(size) || size < 64 || size >= kPageSize) {
    return Verdict::malformed;
  }
  const bool fits = count <= kMostLines && count * (size + kTagSize) < kLineBytesLimit;
  return fits ? Verdict::accepted : Verdict::oversized;
}

inline Parsed<Request> parse_line_request(std::span<const std::byte> input) {
  if (input.size() < kBeforeLines) return {};
  const auto request = load<Request>(input);
  const Verdict verdict = judge_lines(request.ranges, line_size_of(input));
  const std::size_t length = kBeforeLines + request.ranges * sizeof(Line);
  if (verdict != Verdict::accepted || input.size() < length) return {verdict};
  return {verdict, length, request};
}

/// The length covers the ranges, but not a write's pages.
inline Parsed<Request> parse_request(std::span<const std::byte> input) {
  if (input.size() < sizeof(Request)) return {};
  const auto request = load<Request>(input);
  if (request.action == Action::read_lines) return parse_line_request(input);
  const bool known = request.action == Action::read || request.action == Action::write;
  if (!known || request.ranges == 0) return {Verdict::malformed};
  if (request.ranges > kMostPages) return {Verdict::oversized};
  const std::size_t length = sizeof request + request.ranges * sizeof(Range);
  if (input.size() < length) return {};
  Pages room{kMostPages};
  for (std::size_t index = 0; index < request.ranges; ++index) {
    const Pages size = range_at(input, index).size;
    if (size == Pages{}) return {Verdict::malformed};
    if (size > room) return {Verdict::oversized};
    room -= size;
  }
  return {Verdict::accepted, length, request};
}

constexpr std::string_view describe(Verdict verdict) {
  switch (verdict) {
    case Verdict::accepted:
      return "accepted";
    case Verdict::malformed:
      return "a frame is malformed";
    case Verdict::other_version:
      return "the two ends speak different versions of the protocol; upgrade the older one";
    case Verdict::oversized:
      return "a request is larger than 2 MiB, or has too many lines";
    case Verdict::wrong_secret:
      return "the session is unknown or its secret is wrong";
    case Verdict::stale_epoch:
      return "a newer link has replaced this one";
    case Verdict::too_many_connections:
      return "the limit on connections is reached; add a node";
    case Verdict::unknown_slab:
      return "the session does not hold that slab";
    case Verdict::out_of_range:
      return "a request reaches past the end of its slab";
    case Verdict::no_resources:
      return "the RDMA device cannot take the connection; see the node's log";
    case Verdict::replayed:
      return "another connection has used this proof already";
    case Verdict::read_only:
      return "that slab is borrowed, and cannot be written";
  }
  return "the reason is unknown to this version";
}

}  // namespace far::frames
