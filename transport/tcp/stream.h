#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/fd.h"
#include "transport/address.h"
#include "transport/tcp/lender.h"
#include "transport/tcp/ring.h"

namespace far::transport::tcp {

/// A TCP socket that gathers from, and scatters to, queues of memory that others own.
class Stream {
 public:
  /// What the last calls did.
  struct Progress {
    std::size_t sent = 0;
    /// Into memory given to receive_into().
    std::size_t received = 0;
    /// Into the spare memory given to start().
    std::size_t spilled = 0;
    /// An orderly close shows as ECONNRESET.
    Status receiving;
    Status sending;
  };

  /// `node` is the address of the listening end. With a `pipe`, the kernel may read memory given to
  /// send_from() even after the stream has gone.
  Stream(Ring::Task& task, Fd socket, const Address& node, LendingPipe* pipe = nullptr);

  int socket() const { return socket_.get(); }
  /// For small frames.
  void send_copy(std::span<const std::byte> bytes);
  /// The same for frames that the caller writes there, before its next call.
  std::span<std::byte> send_in_place(std::size_t size);
  void send_from(std::span<const std::byte> memory);
  void receive_into(std::span<std::byte> memory);
  /// Treats `bytes` as just received, and returns how many were wanted.
  std::size_t deliver(std::span<const std::byte> bytes);

  std::size_t pieces_to_send() const { return outgoing_.size(); }
  std::size_t copied_bytes_to_send() const {
    return copies_.size() + copies_leaving_.size() - copies_sent_;
  }
  bool awaits_bytes() const { return !incoming_.empty(); }
  bool is_receiving() const { return !receive_.idle(); }
  bool refers_to(std::span<const std::byte> memory) const;

  Progress collect();
  /// Starts a send and a receive, where none is under way. Bytes beyond those awaited may land in
  /// `spare`.
  void start(std::span<std::byte> spare = {}, bool short_calls = false);
  /// About how much of what is queued start() would move in short calls.
  Bytes next_short_calls() const;
  /// No queued memory is touched afterwards.
  void close();

 private:
  /// Long calls move bytes about a fifth faster, but a demand read on this thread waits for them.
  static constexpr std::size_t kLongCall = mib(1).count;
  static constexpr std::size_t kShortCall = kib(128).count;
  static constexpr std::size_t kMostPiecesPerCall = 256;

  /// The part of a queue that one call moves.
  struct Window {
    /// Returns whether the whole queue fits, with a piece to spare.
    bool cover(const Queue<iovec>& queue, std::size_t most_bytes);

    msghdr message{};
    std::size_t length = 0;
    std::array<iovec, kMostPiecesPerCall> pieces{};
  };

  void start_send(std::size_t most_bytes);
  void drop_sent(std::size_t count);
  void start_receive(std::span<std::byte> spare, std::size_t most_bytes);

  Ring::Task& task_;
  Fd socket_;
  std::optional<Lender> lender_;
  /// What the lender's last send came to, while `send_` waits for room for the next.
  std::optional<int> lent_;
  /// A piece with no address stands for the next bytes of `copies_`.
  Queue<iovec> outgoing_;
  Queue<iovec> incoming_;
  std::vector<std::byte> copies_;
  /// Copies that a send may be reading, which therefore must not move.
  std::vector<std::byte> copies_leaving_;
  std::size_t copies_sent_ = 0;
  Window send_window_;
  Window receive_window_;
  // Last, so that they are cancelled before anything that they use is destroyed.
  Ring::Call send_;
  Ring::Call receive_;
};

}  // namespace far::transport::tcp
