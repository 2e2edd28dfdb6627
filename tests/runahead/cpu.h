#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <span>
#include <vector>

namespace far::runahead::test {

/// All that an instruction under test may use. The assembly in cpu.cpp knows its layout.
struct Snapshot {
  static constexpr std::size_t kMemorySize = 1024;

  std::array<std::uint64_t, 16> general{};
  std::array<std::uint64_t, 8> masks{};
  std::array<std::array<std::uint8_t, 64>, 32> vectors{};
  std::uint64_t flags = 0;
  std::array<std::uint8_t, kMemorySize> memory{};
};

/// Runs instructions on the real processor, which must have AVX. Only one may exist at a time.
class Cpu {
 public:
  struct Ending {
    /// That of a trap, or zero.
    int signal = 0;
    bool has_jumped = false;
  };

  Cpu();
  Cpu(const Cpu&) = delete;
  ~Cpu();

  static bool has_avx512();
  static std::uint64_t thread_pointer();
  /// These lie in the lowest 2 GiB, which any form of address can reach.
  std::uint64_t code_address() const { return base_ + 2048; }
  /// The one place where the code may jump to. It is just before the code.
  std::uint64_t landing_address() const { return code_address() - 32; }
  /// Of Snapshot::memory, in the middle of which a page ends.
  std::uint64_t memory_address() const { return base_ + 2 * 4096 - Snapshot::kMemorySize / 2; }

  /// Runs `code` at `address`, a little after code_address(). A trap leaves `snapshot` as it was.
  Ending run(std::uint64_t address, std::span<const std::uint8_t> code, Snapshot& snapshot);

 private:
  static constexpr std::array kTraps{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};

  std::uint64_t base_;
  std::vector<char> signal_stack_;
  stack_t former_stack_{};
  std::array<struct sigaction, kTraps.size()> former_actions_{};
};

}  // namespace far::runahead::test
