// What the programs that far-c++ compiles have in common. They know nothing of far.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "../kit/random.h"

namespace far::bench {

[[noreturn]] inline void fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(2);
}

/// Zero, unless all of `text` is a number that an `int` can hold.
inline std::size_t parse_count(const char* text) {
  char* end = nullptr;
  const auto count = std::strtoull(text, &end, 10);
  return *end == '\0' && count <= INT32_MAX ? count : 0;
}

/// The two sizes that every program takes.
inline std::pair<std::size_t, std::size_t> parse_sizes(int argc, char** argv, const char* usage) {
  if (argc != 3 || parse_count(argv[1]) == 0 || parse_count(argv[2]) == 0) fail(usage);
  return {parse_count(argv[1]), parse_count(argv[2])};
}

/// Of every byte of `values`, whose type must have no padding.
template <typename Array>
std::uint64_t digest_of(const Array& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  const std::size_t size = values.size() * sizeof(*values.data());
  std::uint64_t digest = size;
  for (std::size_t at = 0; at < size; at += sizeof digest) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes + at, std::min(sizeof word, size - at));
    digest = mix(digest ^ word);
  }
  return digest;
}

/// Hands out an input in consecutive ranges, and starts again at its end.
class Cursor {
 public:
  explicit Cursor(std::size_t size) : size_(size) {}

  void advance(std::size_t count, const std::function<void(std::size_t, std::size_t)>& visit) {
    while (count > 0) {
      const std::size_t end = std::min(size_, next_ + count);
      visit(next_, end);
      count -= end - next_;
      next_ = end % size_;
    }
  }

 private:
  std::size_t size_;
  std::size_t next_ = 0;
};

using Facts = std::initializer_list<std::pair<const char*, std::size_t>>;

/// Answers each line of input with one of JSON. "run STEPS" times that many steps. "digest" is a
/// request of its own, so that reading the result counts towards neither time nor bytes fetched.
inline void serve(const std::function<void(std::size_t)>& run,
                  const std::function<std::uint64_t()>& digest, Facts facts) {
  char line[64];
  while (std::fgets(line, sizeof line, stdin) != nullptr) {
    line[std::strcspn(line, "\n")] = '\0';
    const std::size_t steps = std::strncmp(line, "run ", 4) == 0 ? parse_count(line + 4) : 0;
    if (steps > 0) {
      const auto start = std::chrono::steady_clock::now();
      run(steps);
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      std::printf(R"({"seconds": %.9f, "steps": %zu)", taken.count(), steps);
    } else if (std::string_view(line) == "digest") {
      std::printf(R"({"digest": "%016llx")", static_cast<unsigned long long>(digest()));
    } else {
      fail(R"(a request is "run STEPS" or "digest")");
    }
    for (const auto& [name, value] : facts) std::printf(R"(, "%s": %zu)", name, value);
    std::puts("}");
    std::fflush(stdout);
  }
}

}  // namespace far::bench
