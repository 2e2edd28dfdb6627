#pragma once

#include <sys/uio.h>
#include <functional>

#include <span>
#include <string_view>

#include "base/fd.h"
#include "base/units.h"
#include "transport/queue.h"

namespace far::transport::tcp {

/// The pipe through which one thread's sockets borrow pages. It is empty between calls.
class LendingPipe {
 public:
  /// Shorter pieces are copied: lending gains little, and each may keep a whole huge page.
  static constexpr std::size_t kShortestLoan = kib(128).count;

  /// Throws Error.
  LendingPipe();

  static bool is_loan(const iovec& piece) { return piece.iov_len >= kShortestLoan; }
  /// False once the kernel has refused, as a seccomp filter may.
  bool works() const { return works_; }
  /// Sends what `socket` takes at once, and returns that count or a negated errno.
  /// The thread must block SIGPIPE.
  int send(int socket, std::span<const iovec> pieces);

 private:
  /// Returns how many bytes went in.
  std::size_t fill(std::span<const iovec> pieces);
  void give_up(std::string_view action);

  Fd entrance_;
  Fd exit_;
  Fd sink_;
  bool works_ = true;
};

/// Sends long pieces on one socket without copying them. The socket keeps their pages until the
/// peer acknowledges them, even once they are unmapped, so this remembers which it has.
class Lender {
 public:
  /// Makes `socket` non-blocking. It must stay open for as long as this lives.
  Lender(LendingPipe& pipe, int socket);
  Lender(Lender&&) = delete;
  /// Has closing the socket drop its loans, which would otherwise wait for the peer.
  ~Lender();

  bool would_gain(std::span<const iovec> pieces) const;
  /// As LendingPipe::send().
  int send(std::span<const iovec> pieces);
  /// Counts bytes that went to the socket some other way.
  void note_sent(std::size_t count) { sent_ += count; }
  /// Whether more of `memory` is on loan than a late acknowledgement explains.
  bool has_lent(std::span<const std::byte> memory) const;

 private:
  struct Loan {
    std::span<const std::byte> memory;
    /// Where it ends in the stream.
    std::uint64_t end = 0;
  };

  std::uint64_t acknowledged() const;

  LendingPipe& pipe_;
  int socket_;
  std::uint64_t sent_ = 0;
  Queue<Loan> loans_;
};

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  const std::less<const std::byte*> below;
  return below(one.data(), other.data() + other.size()) &&
         below(other.data(), one.data() + one.size());
}

}  // namespace far::transport::tcp
