#pragma once

#include "cli/guest/tracer.h"

namespace far::cli {

/// Whether a process's first thread waits in a call that a stop could cut short, such as a write to
/// a full pipe.
bool is_in_partial_call(pid_t pid);

/// Blocks the signals of a first thread that has been stopped. When this ends, the thread is put
/// back as though it never was.
class Borrowing {
 public:
  Borrowing(const Tracer& tracer, pid_t thread);
  Borrowing(Borrowing&&) = delete;
  ~Borrowing();

 private:
  void undo_interruption();
  void leave_restartable_sequence(const Tracer& tracer);

  pid_t thread_;
  user_regs_struct registers_;
  std::uint64_t signal_mask_;
};

}  // namespace far::cli
