#pragma once

#include <memory>
#include <unordered_map>

#include "proto/tcp_frames.h"

namespace far::transport::tcp {

/// A session's slabs, by id.
using Slabs = std::unordered_map<std::uint64_t, std::span<std::byte>>;

/// Packs the short lines that one connection asks for, since a socket takes far longer over a piece
/// of its own than a copy does. Each `request` is a whole one that parse_request() accepted.
class LineGatherer {
 public:
  struct Gathered {
    frames::Verdict verdict = frames::Verdict::accepted;
    /// Every line, then every tag. They stay until reset().
    std::span<const std::byte> bytes;
  };

  /// Always true after reset().
  bool has_room_for(std::span<const std::byte> request) const;
  Gathered gather(std::span<const std::byte> request, const Slabs& slabs);
  void reset() { used_ = 0; }

 private:
  struct alignas(64) Buffer {
    std::array<std::byte, frames::kLineBytesLimit> bytes;
  };

  /// Made at the first request.
  std::unique_ptr<Buffer> buffer_;
  std::size_t used_ = 0;
};

}  // namespace far::transport::tcp
