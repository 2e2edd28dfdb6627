#pragma once

#include <link.h>

#include <array>
#include <cstdint>
#include <span>

namespace far::sites {

inline constexpr const char* kExecutable = "/proc/thread-self/exe";

inline std::uint64_t mix(std::uint64_t bits) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 32U) * kOdd;
  bits = (bits ^ bits >> 29U) * kOdd;
  return bits ^ bits >> 32U;
}

struct StackFrame {
  /// Inside the call instruction.
  std::uintptr_t address = 0;
  /// Null for code that was made at run time.
  const link_map* module = nullptr;

  bool in_executable() const { return module->l_name[0] == '\0'; }
  const char* file() const { return in_executable() ? kExecutable : module->l_name; }
  /// As the module's file numbers addresses.
  std::uint64_t offset() const { return address - module->l_addr; }
};

/// The 16 nearest callers outside this shared library, nearest first. May change errno.
class Callers {
 public:
  Callers();

  std::span<const StackFrame> all() const { return {callers_.data(), count_}; }
  /// Returns whether there is room for another.
  bool add(std::uintptr_t address);

 private:
  const link_map* own_module_;
  std::array<StackFrame, 16> callers_;
  std::size_t count_ = 0;
};

}  // namespace far::sites
