#pragma once

#include <filesystem>
#include <string>

#include "base/units.h"

namespace far::cli {

/// Throws Error, also if the file is over `most`.
std::string read_file(const std::filesystem::path& path, Bytes most);

/// A file that is either replaced whole or left as it was. Both calls throw Error.
class OutputFile {
 public:
  /// Only checks that it can be written, so that a long run is not wasted.
  explicit OutputFile(const std::filesystem::path& path);

  void write(std::string_view text) const;
  /// Such as /dev/stdout, which is written in place.
  bool is_stream() const { return is_stream_; }
  const std::filesystem::path& path() const { return path_; }

 private:
  bool is_stream_;
  std::filesystem::path path_;
};

}  // namespace far::cli
