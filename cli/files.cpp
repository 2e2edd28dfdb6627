#include "cli/files.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

bool names_stream(const fs::path& path) {
  std::error_code ignored;
  return path == "/dev/stdout" || fs::is_other(path, ignored);
}

}  // namespace

std::string read_file(const fs::path& path, Bytes most) {
  std::string text = read_start(path, most);
  if (text.size() <= most.count) return text;
  throw Error("{} is over {}", path.string(), format_size(most));
}

OutputFile::OutputFile(const fs::path& path) : is_stream_(names_stream(path)), path_(path) {
  if (is_stream_) return;
  const std::string action = "write " + path.string();
  std::error_code failure;
  path_ = fs::weakly_canonical(fs::absolute(path), failure);
  require(Status{failure.value()}, action);
  if (fs::is_directory(path_)) require(Status{EISDIR}, action);
  require(Status::of_call(::access(path_.parent_path().c_str(), W_OK | X_OK)), action);
  if (fs::exists(path_)) require(Status::of_call(::access(path_.c_str(), W_OK)), action);
}

void OutputFile::write(std::string_view text) const {
  if (is_stream_) {
    const Fd stream = open_fd(path_, O_WRONLY | O_APPEND, "write");
    return require(write_all(stream, text), "write " + path_.string());
  }
  struct stat old {};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  replace_file(path_, text, exists ? std::optional(old.st_mode) : std::nullopt);
}

}  // namespace far::cli
