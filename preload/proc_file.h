#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/fd.h"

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

/// Takes the next word, which spaces or tabs end, off the front of `text`.
std::string_view take_word(std::string_view& text);
/// The number that `text` starts with, or zero.
std::uint64_t leading_number(std::string_view text, int base = 10);

}  // namespace far::shim
