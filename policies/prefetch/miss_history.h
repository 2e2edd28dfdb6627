#pragma once

#include <array>
#include <cstdint>

namespace far {

/// Finds patterns in one thread's recent misses, whatever came between them.
class MissHistory {
 public:
  /// Misses this close together, in lines, may be one sweep.
  static constexpr std::int64_t kSweepWidth = 32;

  /// The shortest stride by which three earlier misses lead to this line, or zero. Two would not
  /// do: one object can straddle three pages.
  std::int64_t stride_to(std::int64_t line) const;
  /// 1 or -1 if most recent misses crowd round this line, or else zero. That is how a scan looks
  /// when it reads several rows at once, as the kernels of linear algebra do.
  std::int64_t sweep_at(std::int64_t line) const;
  /// Whether a walk with this stride has been missing for longer than any small object would.
  bool is_long_run(std::int64_t line, std::int64_t stride) const;
  void add(std::int64_t line);

 private:
  bool saw(std::uint32_t line) const;
  bool saw_earlier_two(std::uint32_t line, std::uint32_t stride) const;

  // The low half of a line's number is enough to tell recent misses apart.
  std::array<std::uint32_t, 16> latest_{};
  std::array<std::uint32_t, 256> seen_{};
  std::uint32_t misses_ = 0;
};

}  // namespace far
