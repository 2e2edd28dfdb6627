#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

/// Who is served next: jobs in a daemon, and hosts in a node.
namespace far {

/// From 0 to 7. Each level is served twice the share of the one below it.
struct Priority {
  static constexpr std::uint8_t kLevels = 8;

  std::uint8_t level = 3;

  static constexpr Priority highest() { return {kLevels - 1}; }
  /// For a number that another process sent.
  static constexpr Priority clamped(std::uint64_t number) {
    return number < kLevels ? Priority{static_cast<std::uint8_t>(number)} : highest();
  }
  constexpr auto operator<=>(const Priority&) const = default;
};

/// Throws Error unless `text` is a number from 0 to 7.
Priority parse_priority(std::string_view text);

/// Orders the clients that wait for one server. Levels that have someone waiting share the server
/// by weight. Within a level, clients take turns in rounds, with a quantum of service for each in
/// each round, and whoever asked for less in the last epoch goes first. So nobody starves, and
/// nobody saves up credit by being idle.
///
/// Costs are in any one unit. One thread owns the queue and its clients, so nothing here locks.
class FairQueue {
 public:
  /// Derive from it, and cast what next() returns. It must not be waiting when it is destroyed.
  class Client {
   public:
    Priority priority() const { return priority_; }
    bool waiting() const { return waiting_; }

   private:
    friend class FairQueue;

    Priority priority_;
    bool waiting_ = false;
    /// On its level's scale. Empty until it first waits there.
    std::optional<std::uint64_t> served_;
    std::uint64_t epoch_ = 0;
    std::uint64_t asked_ = 0;
    std::uint64_t asked_before_ = 0;
  };

  explicit FairQueue(std::uint64_t quantum) : quantum_(quantum) {}

  bool empty() const { return waiting_ == 0; }
  void set_priority(Client& client, Priority priority);
  /// Notes what a client wants, whether or not it has to wait for it.
  void ask(Client& client, std::uint64_t cost) const;
  void end_epoch() { ++epoch_; }

  /// Each does nothing the second time. Allocates only when more wait than ever before.
  void add(Client& client);
  void remove(Client& client);
  /// Takes out the client whose turn it is, or returns null. Charge it, then add it again if it
  /// wants more. Takes time in proportion to the clients that wait at its level.
  Client* next();
  /// For service that next() granted, and no other: the rest would be held against it later.
  void charge(Client& client, std::uint64_t cost);

 private:
  struct Level {
    /// Service divided by weight. The level with the least goes next.
    std::uint64_t pass = 0;
    std::uint64_t round = 0;
    /// In order of arrival.
    std::vector<Client*> waiting;
  };

  std::uint64_t asked_in_last_epoch(const Client& client) const;

  std::uint64_t quantum_;
  std::uint64_t epoch_ = 0;
  /// Of the level that went last.
  std::uint64_t pass_ = 0;
  std::size_t waiting_ = 0;
  std::array<Level, Priority::kLevels> levels_;
};

struct RequestDemand {
  Priority priority;
  /// The most requests that it had in flight, or waiting to be, in the last epoch.
  std::uint32_t requests = 0;
};

/// Deals out `total` requests in flight in a FairQueue's order, for a server that cannot order the
/// requests themselves. Everyone may also use what nobody asked for, and has at least one.
std::vector<std::uint32_t> grant_requests(std::uint32_t total,
                                          std::span<const RequestDemand> clients);

}  // namespace far
