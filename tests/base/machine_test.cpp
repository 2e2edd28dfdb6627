#include "base/machine.h"

#include <unistd.h>

#include <fstream>

#include "tests/support/catch.h"

namespace far {
namespace {

namespace fs = std::filesystem;

machine::MemoryCeiling ceiling_with(const std::vector<std::pair<fs::path, std::string>>& files) {
  const fs::path root = fs::temp_directory_path() / ("far-machine-" + std::to_string(::getpid()));
  for (const auto& [path, text] : files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }
  const machine::MemoryCeiling ceiling = machine::memory_ceiling(root);
  fs::remove_all(root);
  return ceiling;
}

TEST_CASE("the memory ceiling is the lowest limit of a cgroup and its ancestors") {
  const auto ceiling = ceiling_with({{"proc/self/cgroup", "0::/a/b:c/d"},
                                     {"sys/fs/cgroup/a/memory.max", "8192"},
                                     {"sys/fs/cgroup/a/b:c/memory.max", "4096"},
                                     {"sys/fs/cgroup/a/b:c/d/memory.max", "max"},
                                     {"sys/fs/cgroup/other/memory.max", "0"}});
  CHECK(ceiling.size == kib(4));
  CHECK(ceiling.of_cgroup);
}

TEST_CASE("a container's limit is found at the top of its mount, in either version of cgroups") {
  CHECK(ceiling_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "4096"}}).size ==
        kib(4));
  CHECK(ceiling_with({{"proc/self/cgroup", "5:cpu:/\n4:memory:/docker/a\n0::/"},
                      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "4096"}})
            .size == kib(4));
}

TEST_CASE("with no limit below it, the ceiling is the machine's memory") {
  const auto ceiling = ceiling_with(
      {{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "9223372036854771712"}});
  CHECK(ceiling.size == to_bytes(Pages(::sysconf(_SC_PHYS_PAGES))));
  CHECK_FALSE(ceiling.of_cgroup);
  CHECK(ceiling_with({}).size == ceiling.size);
}

}  // namespace
}  // namespace far
