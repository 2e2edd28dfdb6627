#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/units.h"

namespace far {

Status write_all(const Fd& file, std::string_view text);

// Each of these throws Error: "cannot <verb> <path>: <cause>".

Fd open_fd(const std::filesystem::path& path, int flags, std::string_view verb, mode_t mode = 0600);
/// Of a file that is longer than `most`, it returns one byte more than that.
std::string read_start(const std::filesystem::path& path, Bytes most,
                       std::string_view verb = "read");
/// The file appears whole or not at all. With no `mode`, it gets that of any new file.
void replace_file(const std::filesystem::path& path, std::string_view text,
                  std::optional<mode_t> mode);
/// The same with what `fill` writes, which may throw.
void replace_file(const std::filesystem::path& path, const std::function<void(const Fd&)>& fill,
                  std::optional<mode_t> mode);

}  // namespace far
