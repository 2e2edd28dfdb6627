#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace far::cli {

/// The file that running `name` would execute, looking in PATH as a shell does.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// Why the heap of `program`, or of the interpreter that its "#!" line leads to, will stay local.
std::optional<std::string> find_obstacle(const std::filesystem::path& program);

/// Whether it is a 64-bit program that is linked statically, or a Go program that needs no library.
bool does_without_libc(const std::filesystem::path& program);

}  // namespace far::cli
