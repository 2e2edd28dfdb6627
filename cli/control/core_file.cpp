#include "cli/control/core_file.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/files.h"

namespace far::cli {
namespace {

constexpr PageBytes kZeros{};

Fd open_or_throw(const std::string& path, int flags) {
  // Without O_NONBLOCK, a named pipe would make this wait.
  return open_fd(path, flags | O_NONBLOCK | O_NOCTTY, "open");
}

std::string first_line_of(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::string glob_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string glob_of(std::string_view pattern, std::uint32_t pid) {
  std::string wild;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '%') {
      wild += glob_escaped(pattern.substr(at, 1));
    } else {
      wild += pattern.substr(++at).starts_with('p') ? std::to_string(pid) : "*";
    }
  }
  // core_uses_pid adds to it.
  return wild + '*';
}

}  // namespace

CoreFile::CoreFile(std::string path)
    : path_(std::move(path)), file_(open_or_throw(path_, O_RDWR)), layout_(read_layout()) {}

CoreLayout CoreFile::read_layout() {
  const struct stat facts = require(file_.facts(), "read " + path_);
  if (!S_ISREG(facts.st_mode)) throw Error("{} is not a regular file", path_);
  owner_ = facts.st_uid;
  try {
    return {std::bind_front(&CoreFile::read_at, this),
            Bytes{static_cast<std::uint64_t>(facts.st_size)}};
  } catch (const Error& flaw) {
    throw Error("{} {}", path_, flaw.what());
  }
}

void CoreFile::read_at(std::uint64_t offset, std::span<std::byte> bytes) const {
  const ssize_t size = ::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (size == std::ssize(bytes)) return;
  require(size < 0 ? Status::from_errno() : Status{EIO}, "read " + path_);
}

PageBytes CoreFile::read(PageNumber page) const {
  PageBytes bytes{};
  if (const auto offset = layout_.offset_of(page)) read_at(*offset, bytes);
  return bytes;
}

bool CoreFile::is_hole(PageNumber page) const {
  const auto offset = layout_.offset_of(page);
  if (!offset) return false;
  const off_t data = ::lseek(file_.get(), static_cast<off_t>(*offset), SEEK_DATA);
  return data < 0 ? errno == ENXIO : static_cast<std::uint64_t>(data) >= *offset + kPageSize;
}

bool CoreFile::fill(PageNumber page, std::span<const std::byte, kPageSize> content) const {
  const auto offset = layout_.offset_of(page);
  if (!offset || std::ranges::equal(content, kZeros) || read(page) != kZeros) return false;
  const ssize_t size =
      ::pwrite(file_.get(), content.data(), kPageSize, static_cast<off_t>(*offset));
  if (size == kPageSize) return true;
  const Status failure = size < 0 ? Status::from_errno() : Status{ENOSPC};
  // A part of a page would pass for a whole one at the next attempt.
  if (size > 0) {
    std::ignore = ::pwrite(file_.get(), kZeros.data(), size, static_cast<off_t>(*offset));
  }
  throw Error("cannot write {}: {}; mend that, and repeat this command", path_, describe(failure));
}

void CoreFile::sync() const {
  require(Status::of_call(::fdatasync(file_.get())), "write " + path_);
}

shim::CoreMark mark_in(const PageBytes& page) {
  shim::CoreMark mark;
  std::memcpy(&mark, page.data(), sizeof mark);
  return mark;
}

std::vector<std::string> find_core_files(const std::string& directory, std::uint32_t pid) {
  const std::string pattern = first_line_of("/proc/sys/kernel/core_pattern");
  if (pattern.starts_with('|') || pattern.starts_with('@')) return {};
  std::vector<std::string> folders{""};
  if (!pattern.starts_with('/')) folders.insert(folders.begin(), glob_escaped(directory) + '/');
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    glob_t found{};
    if (::glob((folder + glob_of(pattern, pid)).c_str(), 0, nullptr, &found) == 0) {
      paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    ::globfree(&found);
  }
  return paths;
}

StoppedProcess::StoppedProcess(int pid)
    : pid_(pid), memory_(open_or_throw(fmt::format("/proc/{}/mem", pid), O_RDONLY)) {
  require_stopped();
}

void StoppedProcess::require_stopped() const {
  const std::string facts = first_line_of(fmt::format("/proc/{}/stat", pid_));
  const std::string_view state = std::string_view(facts).substr(facts.rfind(')') + 1, 2);
  if (state == " T" || state == " t") return;
  throw Error("process {} must stay stopped from before its file is written until it is complete",
              pid_);
}

std::optional<PageBytes> StoppedProcess::read(PageNumber page) const {
  PageBytes bytes{};
  const auto address = static_cast<off_t>(page.address());
  if (::pread(memory_.get(), bytes.data(), kPageSize, address) != kPageSize) return {};
  return bytes;
}

}  // namespace far::cli
