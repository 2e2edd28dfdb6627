#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace far::fuzz {

inline void insist(bool condition, const char* promise = "a promise") {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

/// A place that inputs must get to, or the target's checks would pass for want of anything to
/// check. Define each at namespace scope. The run on fixed inputs fails if one is seldom reached.
class Milestone {
 public:
  explicit Milestone(const char* name) : name_(name) { all().push_back(this); }

  static std::vector<const Milestone*>& all() {
    static std::vector<const Milestone*> milestones;
    return milestones;
  }

  void reach() { ++count_; }
  const char* name() const { return name_; }
  std::size_t count() const { return count_; }

 private:
  const char* name_;
  std::size_t count_ = 0;
};

/// Deals out a fuzzer's bytes, and then zeros.
class Input {
 public:
  Input(const std::uint8_t* data, std::size_t size) : rest_(std::as_bytes(std::span(data, size))) {}

  bool empty() const { return rest_.empty(); }

  std::span<const std::byte> bytes(std::size_t most) {
    const auto taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  template <typename Number>
  Number take() {
    Number number{};
    std::ranges::copy(bytes(sizeof number), reinterpret_cast<std::byte*>(&number));
    return number;
  }

  std::size_t below(std::size_t bound) {
    return (bound <= 256 ? take<std::uint8_t>() : take<std::uint16_t>()) % bound;
  }

  /// Up to the next zero byte, so that a mutation can change its length.
  std::string_view text() {
    const auto taken = bytes(std::ranges::find(rest_, std::byte{}) - rest_.begin());
    bytes(1);
    return {reinterpret_cast<const char*>(taken.data()), taken.size()};
  }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace far::fuzz
