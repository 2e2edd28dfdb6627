// bench-regions shared NAME, or private FILE, maps a region or reads a file into the heap. It then
// scans that for each line of its input.

#include <far.h>

#include <chrono>
#include <iostream>
#include <numeric>
#include <span>

#include "base/files.h"

namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::span<const char> read_whole(const char* path) {
  const far::Fd file = far::open_fd(path, O_RDONLY, "read");
  const auto size = static_cast<std::size_t>(file.facts()->st_size);
  auto* start = static_cast<char*>(far_alloc(FAR_DEFAULT_SECTION, size, far::kChunkSize));
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = ::read(file.get(), start + done, size - done);
    if (count <= 0) return {};
    done += count;
  }
  return {start, size};
}

std::span<const char> map_region(const char* name) {
  std::size_t size = 0;
  const void* start = far_share_open(name, &size);
  return {static_cast<const char*>(start), size};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  auto start = std::chrono::steady_clock::now();
  const std::span<const char> bytes =
      argv[1] == std::string_view("shared") ? map_region(argv[2]) : read_whole(argv[2]);
  if (bytes.empty()) {
    std::perror(argv[2]);
    return 1;
  }
  std::cout << R"({"open_seconds": )" << seconds_since(start) << "}\n" << std::flush;
  const std::span words(reinterpret_cast<const std::uint64_t*>(bytes.data()), bytes.size() / 8);
  for (std::string line; std::getline(std::cin, line);) {
    start = std::chrono::steady_clock::now();
    const std::uint64_t sum = std::accumulate(words.begin(), words.end(), std::uint64_t{0});
    std::cout << R"({"seconds": )" << seconds_since(start) << R"(, "sum": )" << sum << "}\n"
              << std::flush;
  }
}
