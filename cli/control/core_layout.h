#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/units.h"

namespace far::cli {

/// Where an ELF core file holds each page of memory.
class CoreLayout {
 public:
  struct Segment {
    PageRange pages;
    std::uint64_t offset = 0;
  };
  /// Fills the span from an offset. It is asked for nothing beyond the file's end.
  using Reader = std::function<void(std::uint64_t, std::span<std::byte>)>;

  /// Throws Error, with words that follow the file's name, unless it is a whole core file whose
  /// segments overlap neither each other nor its headers.
  CoreLayout(const Reader& read, Bytes file_size);

  /// Nothing for a page that was left out, as by MADV_DONTDUMP.
  std::optional<std::uint64_t> offset_of(PageNumber page) const;
  /// In order of address.
  const std::vector<Segment>& segments() const { return segments_; }

 private:
  std::vector<Segment> segments_;
};

}  // namespace far::cli
