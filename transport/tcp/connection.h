#pragma once

#include <array>
#include <unordered_set>

#include "transport/session_auth.h"
#include "transport/tcp/host_scheduler.h"
#include "transport/tcp/line_gatherer.h"
#include "transport/tcp/stream.h"

namespace far::transport::tcp {

struct Session {
  SessionAuth auth;
  std::uint64_t host_id = 0;
  HostScheduler::Host* host = nullptr;
  Slabs slabs;
  std::unordered_set<std::uint64_t> read_only;
};

class Connection;

/// What a connection needs of the service that accepted it.
class ConnectionOwner : public Ring::Task {
 public:
  struct Entry {
    frames::Verdict verdict = frames::Verdict::accepted;
    Session* session = nullptr;
  };

  using Task::Task;
  virtual Entry admit(const frames::Hello& hello) = 0;
  virtual void close(const Connection& connection) = 0;
  virtual Instant new_deadline() = 0;
  virtual LendingPipe* lending_pipe() const = 0;
  Server::Traffic& traffic() { return traffic_; }
  HostScheduler& scheduler() { return scheduler_; }
  void note_request(bool is_write, Bytes size) {
    (is_write ? traffic_.written : traffic_.read) += size;
    if (is_write && writes_to_poll_for_ > 0) --writes_to_poll_for_;
    if (!is_write) writes_to_poll_for_ = size < kib(512) ? kWritesAmongMisses : 0;
  }
  /// The last read was long, or many writes ago, so no thread is likely to be waiting for the next.
  bool is_streaming() const { return writes_to_poll_for_ == 0; }

 private:
  static constexpr int kWritesAmongMisses = 8;

  int writes_to_poll_for_ = 0;
  Server::Traffic traffic_;
  HostScheduler scheduler_;
};

/// The node's end of one connection. Pages go straight between the socket and the slabs.
class Connection final : public Ring::Task, public TurnTaker {
 public:
  Connection(ConnectionOwner& owner, Fd socket, const Address& local);
  ~Connection() override;

  /// Null until the peer has proved its secret.
  Session* session() const { return session_; }
  /// When to close it, if it is still unproven or has yet to take its refusal.
  Instant deadline() const { return deadline_; }
  bool is_moving(std::span<const std::byte> memory) const { return stream_.refers_to(memory); }
  void advance() override;
  Bytes take_turn() override;

 private:
  static constexpr std::size_t kMostPiecesToSend = 1024;
  static constexpr std::size_t kInputSize = kib(32).count;
  static_assert(kInputSize >= 2 * frames::kLargestRequest);
  // Replies are in a buffer that is reused, so they must never be lent.
  static_assert(2 * kMostPiecesToSend * sizeof(frames::Reply) < LendingPipe::kShortestLoan);
  static_assert(frames::kLineBytesLimit <= LendingPipe::kShortestLoan);

  std::span<const std::byte> unread() const {
    return std::span(input_).subspan(input_start_, input_end_ - input_start_);
  }
  /// A peer that does not read its replies is not read from either. Replies to writes merge into
  /// one piece, so they are counted apart.
  bool is_backed_up() const {
    return stream_.pieces_to_send() >= kMostPiecesToSend ||
           stream_.copied_bytes_to_send() >= kMostPiecesToSend * sizeof(frames::Reply);
  }
  // Each returns whether it finished something, so that more may follow.
  bool take_hello();
  bool take_request();
  bool take_pages();
  bool take_lines(std::span<const std::byte> request);
  frames::Verdict check_ranges(const frames::Request& request) const;
  void queue_pages(const frames::Request& request);
  void account(Bytes size);
  void reply(frames::Verdict verdict);
  bool refuse(frames::Verdict verdict);
  std::span<std::byte> room_for_input();

  ConnectionOwner& owner_;
  Session* session_ = nullptr;
  Instant deadline_;
  bool urgent_lane_ = false;
  bool awaits_turn_ = false;
  bool refused_ = false;
  bool in_write_ = false;
  std::uint32_t sequence_ = 0;
  std::size_t input_start_ = 0;
  std::size_t input_end_ = 0;
  std::array<std::byte, kInputSize> input_;
  LineGatherer gatherer_;
  Stream stream_;
};

}  // namespace far::transport::tcp
