#include "preload/proc_file.h"

#include <fcntl.h>

#include <cstring>

namespace far::shim {

ProcFile::ProcFile(const char* path) : file_(::open(path, O_RDONLY | O_CLOEXEC)) {}

ProcFile::ProcFile(const Fd& directory, const char* name)
    : file_(::openat(directory.get(), name, O_RDONLY | O_CLOEXEC)) {}

std::optional<std::string_view> ProcFile::next_line() {
  while (is_open()) {
    const std::string_view unread(buffer_.data() + start_, end_ - start_);
    const std::size_t length = unread.find('\n');
    if (length != std::string_view::npos) {
      start_ += length + 1;
      if (!std::exchange(skipping_, false)) return std::string_view(unread.data(), length);
      continue;
    }
    if (unread.size() == buffer_.size()) {
      start_ = end_ = 0;
      if (!std::exchange(skipping_, true)) return unread;
      continue;
    }
    std::memmove(buffer_.data(), unread.data(), unread.size());
    start_ = 0;
    end_ = unread.size();
    const ssize_t size = ::read(file_.get(), buffer_.data() + end_, buffer_.size() - end_);
    if (size == 0 || (size < 0 && errno != EINTR)) break;
    if (size > 0) end_ += static_cast<std::size_t>(size);
  }
  return {};
}

}  // namespace far::shim
