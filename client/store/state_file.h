#pragma once

#include <cstdint>
#include <filesystem>

#include "base/error.h"

namespace far {

/// The version of every file in a worker's state directory.
inline constexpr std::uint32_t kStateFormat = 2;

/// Throws Error, with the way to upgrade, if `file` is of another version.
inline void require_state_format(const std::filesystem::path& file, std::uint64_t format) {
  if (format == kStateFormat) return;
  throw Error(
      "{} has format {}, and this fard reads format {}; nothing was changed, so run the {} fard "
      "that wrote it until its programs have ended, stop it with SIGTERM, and then start this one",
      file.string(), format, kStateFormat, format < kStateFormat ? "older" : "newer");
}

/// The same for a worker's directory, if it holds a store. Opening a store writes files that the
/// other version would refuse in its turn, so check every directory before opening any.
void check_state_format(const std::filesystem::path& directory);

}  // namespace far
