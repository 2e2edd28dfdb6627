#pragma once

#include <array>
#include <string>

#include "base/fd.h"
#include "cli/control/core_layout.h"
#include "proto/shim_cores.h"

namespace far::cli {

using PageBytes = std::array<std::byte, kPageSize>;

/// A core file that is open to be completed. Every call throws Error, which names the file.
class CoreFile {
 public:
  /// Writes nothing, and checks the whole layout.
  explicit CoreFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint32_t owner() const { return owner_; }
  const CoreLayout& layout() const { return layout_; }

  /// Zeros for a page that the file leaves out.
  PageBytes read(PageNumber page) const;
  bool is_hole(PageNumber page) const;
  /// Writes a page only where the file has zeros, and returns whether that changed it.
  bool fill(PageNumber page, std::span<const std::byte, kPageSize> content) const;
  void sync() const;

 private:
  CoreLayout read_layout();
  void read_at(std::uint64_t offset, std::span<std::byte> bytes) const;

  std::string path_;
  Fd file_;
  std::uint32_t owner_ = 0;
  CoreLayout layout_;
};

shim::CoreMark mark_in(const PageBytes& page);

/// The files that the kernel may have written for a process, going by core_pattern. None if that
/// hands cores to a program.
std::vector<std::string> find_core_files(const std::string& directory, std::uint32_t pid);

/// A process that a debugger or a signal has stopped. Reading it fetches nothing.
class StoppedProcess {
 public:
  /// Throws Error unless it is stopped, and the caller may debug it.
  explicit StoppedProcess(int pid);

  void require_stopped() const;
  /// Nothing for a page that is missing from it.
  std::optional<PageBytes> read(PageNumber page) const;

 private:
  int pid_;
  Fd memory_;
};

}  // namespace far::cli
