#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <optional>
#include <span>

#include "base/clock.h"
#include "base/fd.h"

namespace far::cli {

/// The threads of one process that the calling thread traces. It must trace no others, and lets go
/// of them all when it ends. Calls throw Error, also when the process ends or calls exec.
class Tracer {
 public:
  enum class Stop : std::uint8_t { call, fault };

  explicit Tracer(pid_t pid);

  /// Stops the first thread. Returns false if it is stopped already, or does not stop soon.
  bool interrupt();
  /// Returns the thread that the first has just started, once it stands still.
  pid_t await_birth();
  /// Lets a thread run until it enters or leaves a system call. A new one that is traced for
  /// seconds counts as having faulted.
  Stop step(pid_t thread);
  /// Has a thread make a system call with the instruction at `place`, and returns its result.
  long call(pid_t thread, std::uint64_t place, long number,
            std::initializer_list<std::uint64_t> words);
  static void detach(pid_t thread);

  static user_regs_struct registers_of(pid_t thread);
  static void set_registers(pid_t thread, const user_regs_struct& registers);
  /// Returns the one that it had.
  static std::uint64_t set_signal_mask(pid_t thread, std::uint64_t mask);

  /// Returns how many bytes there were.
  std::size_t read(std::uint64_t address, std::span<std::byte> bytes) const;
  void write(std::uint64_t address, std::span<const std::byte> bytes) const;
  template <typename T>
  T read(std::uint64_t address) const {
    T value{};
    read(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  /// Its status as wait() gives it. Nothing if another has stopped or, without `patient`, none.
  std::optional<int> await(pid_t thread, bool patient);

  pid_t pid_;
  Fd memory_;
  std::optional<pid_t> newborn_;
  Instant deadline_;
};

}  // namespace far::cli
