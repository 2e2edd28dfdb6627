#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/fd.h"
#include "base/words.h"

namespace far::shim {

/// Reads a text file under /proc line by line, without allocating. Overlong lines are cut.
class ProcFile {
 public:
  explicit ProcFile(const char* path);
  ProcFile(const Fd& directory, const char* name);

  bool is_open() const { return file_.valid(); }
  /// Valid until the next call.
  std::optional<std::string_view> next_line();

 private:
  Fd file_;
  std::array<char, 2048> buffer_{};
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  bool skipping_ = false;
};

}  // namespace far::shim
