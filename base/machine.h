#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/units.h"

/// The machine that this process runs on.
namespace far::machine {

/// The number that follows `label` in a file of /proc.
std::optional<std::uint64_t> number_after(const char* path, std::string_view label, int base);

/// The same in every container of this machine, until it reboots. Empty if it cannot be read.
std::string boot_id();

struct MemoryCeiling {
  Bytes size;
  /// A cgroup's limit, which is below the machine's RAM.
  bool of_cgroup = false;
};

/// The most RAM that this process could ever fill. /proc and the cgroups are found under `root`.
MemoryCeiling memory_ceiling(const std::filesystem::path& root = "/");

}  // namespace far::machine
