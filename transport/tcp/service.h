#pragma once

#include <list>
#include <unordered_map>

#include "transport/tcp/connection.h"

namespace far::transport::tcp {

/// The listener, the sessions and their connections. One thread owns it, so nothing here locks.
class Service final : public ConnectionOwner {
 public:
  /// Throws Error.
  Service(Ring& ring, const ServerOptions& options);

  std::uint16_t port() const;
  void open_session(std::uint64_t id, const Secret& secret, Tenant tenant);
  void cut_off_below(std::uint64_t id, std::uint64_t epoch);
  void close_session(std::uint64_t id);
  void expose(std::uint64_t id, std::uint64_t slab, std::span<std::byte> memory,
              Rights rights = Rights::read_write);
  void withdraw(std::uint64_t id, std::uint64_t slab);

  /// When expire() next has something to do.
  Instant next_deadline() const { return next_deadline_; }
  void expire(Instant now);
  void advance() override;

 private:
  Entry admit(const frames::Hello& hello) override;
  void close(const Connection& connection) override;
  Instant new_deadline() override;
  LendingPipe* lending_pipe() const override { return lending_pipe_.get(); }

  template <typename Predicate>
  void close_if(Predicate unwanted);
  void close_oldest_stranger();
  void start_accept();

  ServerOptions options_;
  Fd listener_;
  std::unique_ptr<LendingPipe> lending_pipe_;
  std::unordered_map<std::uint64_t, HostScheduler::Host> hosts_;
  std::unordered_map<std::uint64_t, Session> sessions_;
  /// Oldest first.
  std::list<Connection> connections_;
  std::size_t admitted_ = 0;
  Instant next_deadline_ = Instant::max();
  bool accept_failing_ = false;
  Ring::Call accept_;
};

}  // namespace far::transport::tcp
