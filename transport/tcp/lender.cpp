#include "transport/tcp/lender.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace far::transport::tcp {
namespace {

constexpr int kPipeSize = mib(1).count;
/// Two of the largest segments. A peer may put off acknowledging so much.
constexpr std::uint64_t kLateBytes = kib(128).count;

}  // namespace

LendingPipe::LendingPipe()
    : sink_(require(Fd::of_call(::open("/dev/null", O_WRONLY | O_CLOEXEC)), "open /dev/null")) {
  std::array<int, 2> ends{};
  require(Status::of_call(::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC)), "make a pipe");
  exit_ = Fd(ends[0]);
  entrance_ = Fd(ends[1]);
  // Through a small pipe, the calls would cost more than copying.
  if (::fcntl(entrance_.get(), F_SETPIPE_SZ, kPipeSize) < 0) give_up("grow a pipe to 1 MiB");
}

void LendingPipe::give_up(std::string_view action) {
  log::warning("cannot {}: {}; long reads will be copied, which takes more CPU", action,
               describe(Status::from_errno()));
  works_ = false;
}

std::size_t LendingPipe::fill(std::span<const iovec> pieces) {
  std::size_t filled = 0;
  for (const iovec& piece : pieces) {
    const ssize_t count = is_loan(piece) ? ::vmsplice(entrance_.get(), &piece, 1, SPLICE_F_NONBLOCK)
                                         : ::write(entrance_.get(), piece.iov_base, piece.iov_len);
    if (count < 0 && errno != EAGAIN) give_up("use vmsplice");
    if (count > 0) filled += static_cast<std::size_t>(count);
    if (std::cmp_not_equal(count, piece.iov_len)) break;
  }
  return filled;
}

int LendingPipe::send(int socket, std::span<const iovec> pieces) {
  const auto move_to = [&](int target, std::size_t count) {
    return ::splice(exit_.get(), nullptr, target, nullptr, count, SPLICE_F_NONBLOCK);
  };
  const std::size_t filled = fill(pieces);
  const ssize_t moved = move_to(socket, filled);
  const int failure = moved < 0 && errno != EAGAIN ? errno : 0;
  const std::size_t sent = std::max<ssize_t>(moved, 0);
  // What stayed behind would go to the next socket, which may be another host's.
  if (sent < filled && std::cmp_not_equal(move_to(sink_.get(), filled - sent), filled - sent)) {
    give_up("use splice");
    return static_cast<int>(sent);
  }
  return failure != 0 ? -failure : static_cast<int>(sent);
}

Lender::Lender(LendingPipe& pipe, int socket) : pipe_(pipe), socket_(socket) {
  // splice has no flag for this.
  ::fcntl(socket_, F_SETFL, O_NONBLOCK);
}

Lender::~Lender() {
  if (loans_.empty() || loans_.back().end <= acknowledged()) return;
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket_, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

bool Lender::would_gain(std::span<const iovec> pieces) const {
  std::size_t lent = 0;
  std::size_t copied = 0;
  for (const iovec& piece : pieces) (LendingPipe::is_loan(piece) ? lent : copied) += piece.iov_len;
  return lent > copied && pipe_.works();
}

int Lender::send(std::span<const iovec> pieces) {
  const std::uint64_t settled = acknowledged();
  while (!loans_.empty() && loans_.front().end <= settled) loans_.pop();

  const int result = pipe_.send(socket_, pieces);
  std::size_t left = std::max(result, 0);
  for (const iovec& piece : pieces) {
    const std::span taken(static_cast<const std::byte*>(piece.iov_base),
                          std::min(left, piece.iov_len));
    if (taken.empty()) break;
    left -= taken.size();
    sent_ += taken.size();
    if (LendingPipe::is_loan(piece)) loans_.push({taken, sent_});
  }
  return result;
}

bool Lender::has_lent(std::span<const std::byte> memory) const {
  if (loans_.empty()) return false;
  const std::uint64_t settled = acknowledged() + kLateBytes;
  for (std::size_t index = 0; index < loans_.size(); ++index) {
    if (loans_[index].end > settled && overlap(loans_[index].memory, memory)) return true;
  }
  return false;
}

std::uint64_t Lender::acknowledged() const {
  int queued = 0;
  ::ioctl(socket_, SIOCOUTQ, &queued);
  return sent_ - std::min<std::uint64_t>(sent_, queued);
}

}  // namespace far::transport::tcp
