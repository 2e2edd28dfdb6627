#include "base/files.h"

#include <array>
#include <random>

#include "base/error.h"

namespace far {

namespace fs = std::filesystem;

Status write_all(const Fd& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(file.get(), text.data(), text.size());
    if (count < 0) return Status::from_errno();
    text.remove_prefix(count);
  }
  return {};
}

Fd open_fd(const fs::path& path, int flags, std::string_view verb, mode_t mode) {
  Result<Fd> file = Fd::of_call(::open(path.c_str(), flags | O_CLOEXEC, mode));
  return require(std::move(file), fmt::format("{} {}", verb, path.string()));
}

std::string read_start(const fs::path& path, Bytes most, std::string_view verb) {
  const Fd file = open_fd(path, O_RDONLY, verb);
  const std::string action = fmt::format("{} {}", verb, path.string());
  std::string text;
  std::array<char, 65536> part{};
  for (ssize_t count = 1; count > 0 && text.size() <= most.count; text.append(part.data(), count)) {
    count = ::read(file.get(), part.data(), std::min(part.size(), most.count + 1 - text.size()));
    require(Status::of_call(count), action);
  }
  return text;
}

void replace_file(const fs::path& path, std::string_view text, std::optional<mode_t> mode) {
  const auto fill = [&](const Fd& file) {
    require(write_all(file, text), "write " + path.string());
  };
  replace_file(path, fill, mode);
}

void replace_file(const fs::path& path, const std::function<void(const Fd&)>& fill,
                  std::optional<mode_t> mode) {
  const std::string action = "write " + path.string();
  std::random_device source;
  const fs::path draft = path.parent_path() / fmt::format(".far-{:08x}{:08x}", source(), source());
  constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  const Fd file = require(Fd::of_call(::open(draft.c_str(), kFlags, mode.value_or(0666))), action);
  // The umask may have taken from it. A file system with no modes refuses.
  if (mode) ::fchmod(file.get(), *mode);
  try {
    fill(file);
    require(Status::of_call(::fsync(file.get())), action);
    require(Status::of_call(::rename(draft.c_str(), path.c_str())), action);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace far
