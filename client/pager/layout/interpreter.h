#pragma once

#include <optional>

#include "proto/presence_table.h"
#include "proto/runahead.h"

namespace far {

/// The pager's way to see where a process's threads are, and to have their code followed ahead.
/// No call waits. What one needs is started on first use, and it fails until that is ready.
class Interpreter {
 public:
  virtual ~Interpreter() = default;

  /// Of a thread whose latest fault was on `page`, in user mode.
  virtual std::optional<runahead::Registers> registers_of(std::uint32_t thread,
                                                          PageNumber page) = 0;
  /// Spares every thread the cost of registers_of(), until that is next called.
  virtual void stop_sampling() {}
  virtual bool ask(const runahead::Request& request) = 0;
  /// Returns false if there are none. New ones are reported with Pager::on_findings().
  virtual bool hear(runahead::Findings& findings) = 0;
  /// Null while there is no interpreter.
  virtual runahead::PresenceTable* presence() = 0;
  /// Ends whatever has not been used since the last call.
  virtual void release_unused() = 0;
};

}  // namespace far
