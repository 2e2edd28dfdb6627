#pragma once

#include <filesystem>
#include <string_view>

#include "base/fd.h"
#include "base/units.h"

namespace far {

/// A file that one process owns for as long as it runs. It starts and ends without contents.
class ScratchFile {
 public:
  /// Writes `label` at the start. Throws Error if another process has the file, or if it holds
  /// anything but what a killed owner with the same label left.
  ScratchFile(const std::filesystem::path& path, std::string_view label);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  /// Takes disk space now, so that a store through a mapping cannot fail for lack of it.
  Status allocate(Bytes offset, Bytes size) const;
  /// Returns the space; the range then reads as zeros.
  Status discard(Bytes offset, Bytes size) const;

  const Fd& fd() const { return fd_; }

 private:
  Fd fd_;
};

}  // namespace far
