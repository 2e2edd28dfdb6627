#include "cli/tune/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/private_directory.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

Status write_all(const Fd& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(file.get(), text.data(), text.size());
    if (count < 0) return Status::from_errno();
    text.remove_prefix(count);
  }
  return {};
}

bool names_stream(const fs::path& path) {
  std::error_code ignored;
  return path == "/dev/stdout" || fs::is_other(path, ignored);
}

}  // namespace

std::string read_file(const fs::path& path, Bytes most) {
  const std::string action = "read " + path.string();
  const Fd file = require(Fd::of_call(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), action);
  std::string text;
  std::array<char, 65536> part{};
  while (text.size() <= most.count) {
    const ssize_t count = ::read(file.get(), part.data(), part.size());
    require(Status::of_call(count), action);
    if (count == 0) return text;
    text.append(part.data(), count);
  }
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
  const std::string action = "write " + path_.string();
  if (is_stream_) {
    const Fd stream =
        require(Fd::of_call(::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)), action);
    return require(write_all(stream, text), action);
  }
  const fs::path draft = path_.parent_path() / (".far-" + random_name());
  const Fd file = require(
      Fd::of_call(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)), action);
  if (struct stat old{}; ::stat(path_.c_str(), &old) == 0) ::fchmod(file.get(), old.st_mode);
  Status status = write_all(file, text);
  if (status.ok()) status = Status::of_call(::fsync(file.get()));
  if (status.ok()) status = Status::of_call(::rename(draft.c_str(), path_.c_str()));
  if (!status.ok()) ::unlink(draft.c_str());
  require(status, action);
}

}  // namespace far::cli
