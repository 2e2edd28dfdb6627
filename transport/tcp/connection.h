#pragma once

#include <array>
#include <unordered_map>

#include "transport/admission.h"
#include "transport/tcp/stream.h"
#include "transport/tcp/turns.h"

namespace far::transport::tcp {

struct Session {
  Admission admission;
  std::uint64_t host_id = 0;
  Turns::Host* host = nullptr;
  std::unordered_map<std::uint64_t, std::span<std::byte>> slabs;
};

class Service;

/// The node's end of one connection. Pages go straight between the socket and the slabs.
class Connection final : public Ring::Task {
 public:
  Connection(Service& service, Fd socket, const Address& local);
  ~Connection() override;

  /// Null until the peer has proved its secret.
  Session* session() const { return session_; }
  /// When to close it, if it is still unproven or has yet to take its refusal.
  Instant deadline() const { return deadline_; }
  bool is_moving(std::span<const std::byte> memory) const { return stream_.refers_to(memory); }
  void advance() override;
  /// Starts its next calls, and returns about how much they will move.
  Bytes take_turn();

 private:
  static constexpr std::size_t kMostPiecesToSend = 1024;
  static constexpr std::size_t kInputSize = kib(32).count;
  static_assert(kInputSize >= 2 * frames::kLargestRequest);
  // Replies are in a buffer that is reused, so they must never be lent.
  static_assert(2 * kMostPiecesToSend * sizeof(frames::Reply) < LendingPipe::kShortestLoan);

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
  frames::Verdict check_ranges(const frames::Request& request) const;
  void queue_pages(const frames::Request& request);
  void reply(frames::Verdict verdict);
  bool refuse(frames::Verdict verdict);
  std::span<std::byte> room_for_input();

  Service& service_;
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
  Stream stream_;
};

}  // namespace far::transport::tcp
