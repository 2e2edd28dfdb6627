#include "base/machine.h"

#include <unistd.h>

#include <fstream>

namespace far::machine {
namespace {

namespace fs = std::filesystem;

/// A container may have its own cgroup mounted at the top, where `group` then leads nowhere.
Bytes lowest_limit(Bytes lowest, fs::path folder, const fs::path& group, const char* file) {
  const auto lower = [&] {
    std::uint64_t limit = 0;
    if (std::ifstream(folder / file) >> limit) lowest = std::min(lowest, Bytes{limit});
  };
  lower();
  for (const fs::path& step : group.relative_path()) {
    folder /= step;
    lower();
  }
  return lowest;
}

}  // namespace

std::optional<std::uint64_t> number_after(const char* path, std::string_view label, int base) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (word == label && file >> word) return std::stoull(word, nullptr, base);
  }
  return std::nullopt;
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

MemoryCeiling memory_ceiling(const fs::path& root) {
  const Bytes ram = to_bytes(Pages(::sysconf(_SC_PHYS_PAGES)));
  const fs::path top = root / "sys/fs/cgroup";
  Bytes lowest = ram;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controller, group; std::getline(groups, number, ':') &&
                                              std::getline(groups, controller, ':') &&
                                              std::getline(groups, group);) {
    if (controller.empty()) lowest = lowest_limit(lowest, top, group, "memory.max");
    if (controller == "memory") {
      lowest = lowest_limit(lowest, top / controller, group, "memory.limit_in_bytes");
    }
  }
  return {.size = lowest, .of_cgroup = lowest < ram};
}

}  // namespace far::machine
