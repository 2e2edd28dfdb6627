#pragma once

#include <map>
#include <string>

#include "base/fault_samples.h"
#include "client/daemon/kernel/ration.h"
#include "client/pager/layout/interpreter.h"
#include "client/system/poller.h"
#include "client/system/shared_memory.h"
#include "client/system/untrusted_socket.h"

namespace far {

/// In one line; empty if it works. Another process's success ends the last problem, but a limit is
/// named for as long as it is reached.
std::string why_runahead_fails();

/// A real process's perf events, and the socket to its interpreter, which the broker provides.
/// Whatever fails is tried again once it has been released.
class InterpreterLink final : public Interpreter {
 public:
  /// `evictor` is the process's connection. Findings are reported to `poller` under `key`.
  InterpreterLink(Poller& poller, std::uint64_t key, const UntrustedSocket& evictor,
                  std::uint64_t channel, std::uint32_t user)
      : poller_(poller), key_(key), evictor_(evictor), channel_(channel), user_(user) {}
  ~InterpreterLink() override { close_link(); }

  std::optional<runahead::Registers> registers_of(std::uint32_t thread, PageNumber page) override;
  void stop_sampling() override { threads_.clear(), is_used_ = true; }
  bool ask(const runahead::Request& request) override;
  bool hear(runahead::Findings& findings) override;
  runahead::PresenceTable* presence() override { return presence_.as<runahead::PresenceTable>(); }
  void release_unused() override;

 private:
  struct Thread {
    Ration::Ticket ticket;
    /// Until the broker has answered.
    UnixSocket order;
    std::optional<FaultSamples> samples;
    std::uint64_t robust_list = 0;
    std::uint32_t misses = 0;
    bool is_used = false;
  };
  enum class Stage : std::uint8_t { none, ordered, serving, failed };

  UnixSocket order(runahead::Order::Kind kind, std::uint32_t thread) const;
  void open_link();
  void close_link();

  Poller& poller_;
  std::uint64_t key_;
  const UntrustedSocket& evictor_;
  std::uint64_t channel_;
  std::uint32_t user_;
  std::map<std::uint32_t, Thread> threads_;
  std::uint32_t last_sampled_ = 0;
  Ration::Ticket ticket_;
  /// A pidfd.
  Fd interpreter_;
  UnixSocket link_;
  SharedMemory presence_;
  Stage stage_ = Stage::none;
  bool is_used_ = false;
};

}  // namespace far
