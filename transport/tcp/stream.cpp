#include "transport/tcp/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cstring>

namespace far::transport::tcp {
namespace {

std::byte* start_of(const iovec& piece) { return static_cast<std::byte*>(piece.iov_base); }

void append(Queue<iovec>& queue, const std::byte* start, std::size_t length) {
  if (!queue.empty()) {
    iovec& last = queue.back();
    const std::byte* next = last.iov_base == nullptr ? nullptr : start_of(last) + last.iov_len;
    if (next == start) {
      last.iov_len += length;
      return;
    }
  }
  queue.push({const_cast<std::byte*>(start), length});
}

/// Removes up to `most` bytes from the first piece, and returns them.
iovec take(Queue<iovec>& queue, std::size_t most) {
  iovec& first = queue.front();
  if (most >= first.iov_len) return queue.pop();
  const iovec taken{first.iov_base, most};
  if (first.iov_base != nullptr) first.iov_base = start_of(first) + most;
  first.iov_len -= most;
  return taken;
}

bool overlaps(const Queue<iovec>& queue, std::span<const std::byte> memory) {
  for (std::size_t index = 0; index < queue.size(); ++index) {
    const std::byte* start = start_of(queue[index]);
    if (start != nullptr && overlap({start, queue[index].iov_len}, memory)) return true;
  }
  return false;
}

}  // namespace

bool Stream::Window::cover(const Queue<iovec>& queue, std::size_t most_bytes) {
  std::size_t count = 0;
  length = 0;
  while (count < std::min(queue.size(), pieces.size()) && length < most_bytes) {
    // The slack keeps a header from splitting off the last few bytes of a transfer.
    pieces[count] = queue[count];
    pieces[count].iov_len = std::min(queue[count].iov_len, most_bytes + kPageSize - length);
    length += pieces[count++].iov_len;
  }
  message.msg_iov = pieces.data();
  message.msg_iovlen = count;
  return count < pieces.size() && length < most_bytes;
}

Stream::Stream(Ring::Task& task, Fd socket, const Address& node, LendingPipe* pipe)
    : task_(task), socket_(std::move(socket)), send_(task), receive_(task) {
  if (pipe != nullptr) lender_.emplace(*pipe, socket_.get());
  // Both options only add speed, so a failure is no reason to stop.
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (node.is_loopback()) {
    // Loopback has no congestion, and a default that paces, such as BBR, slows it by a quarter.
    constexpr std::string_view kUnpaced = "reno";
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  }
}

void Stream::send_copy(std::span<const std::byte> bytes) {
  copies_.insert(copies_.end(), bytes.begin(), bytes.end());
  append(outgoing_, nullptr, bytes.size());
}

std::span<std::byte> Stream::send_in_place(std::size_t size) {
  copies_.resize(copies_.size() + size);
  append(outgoing_, nullptr, size);
  return std::span(copies_).last(size);
}

void Stream::send_from(std::span<const std::byte> memory) {
  append(outgoing_, memory.data(), memory.size());
}

void Stream::receive_into(std::span<std::byte> memory) {
  append(incoming_, memory.data(), memory.size());
}

std::size_t Stream::deliver(std::span<const std::byte> bytes) {
  std::size_t done = 0;
  while (done < bytes.size() && !incoming_.empty()) {
    const iovec piece = take(incoming_, bytes.size() - done);
    std::memcpy(piece.iov_base, bytes.data() + done, piece.iov_len);
    done += piece.iov_len;
  }
  return done;
}

bool Stream::refers_to(std::span<const std::byte> memory) const {
  return overlaps(outgoing_, memory) || overlaps(incoming_, memory) ||
         (lender_ && lender_->has_lent(memory));
}

Stream::Progress Stream::collect() {
  Progress progress;
  if (auto sent = send_.take_result()) {
    if (lent_) {
      // Newer kernels also end a wait for room once the peer has shut its side, again and again.
      sent = *sent > 0 && (*sent & POLLOUT) != 0 ? *lent_ : -EPIPE;
      lent_.reset();
    } else {
      if (lender_) lender_->note_sent(std::max(*sent, 0));
      drop_sent(std::max(*sent, 0));
    }
    if (*sent < 0) progress.sending = {-*sent};
    progress.sent = std::max(*sent, 0);
  }
  if (const auto received = receive_.take_result()) {
    if (*received <= 0) progress.receiving = {*received == 0 ? ECONNRESET : -*received};
    const std::size_t count = std::max(*received, 0);
    progress.received = std::min(count, receive_window_.length);
    progress.spilled = count - progress.received;
    for (std::size_t left = progress.received; left > 0;) left -= take(incoming_, left).iov_len;
  }
  return progress;
}

Bytes Stream::next_short_calls() const {
  const auto window_of = [](const Queue<iovec>& queue) {
    std::size_t length = 0;
    for (std::size_t index = 0; index < queue.size() && length < kShortCall; ++index) {
      length += queue[index].iov_len;
    }
    return std::min(length, kShortCall);
  };
  return Bytes{(send_.idle() ? window_of(outgoing_) : 0) +
               (receive_.idle() ? window_of(incoming_) : 0)};
}

void Stream::start(std::span<std::byte> spare, bool short_calls) {
  const std::size_t most_bytes = short_calls || task_.is_in_the_way() ? kShortCall : kLongCall;
  if (send_.idle() && !outgoing_.empty()) start_send(most_bytes);
  if (receive_.idle() && (!incoming_.empty() || !spare.empty())) start_receive(spare, most_bytes);
}

void Stream::start_send(std::size_t most_bytes) {
  // Dropping sent copies only once they are the larger part keeps the moves linear.
  if (2 * copies_sent_ >= copies_leaving_.size()) {
    copies_leaving_.erase(copies_leaving_.begin(),
                          copies_leaving_.begin() + static_cast<std::ptrdiff_t>(copies_sent_));
    copies_sent_ = 0;
  }
  copies_leaving_.insert(copies_leaving_.end(), copies_.begin(), copies_.end());
  copies_.clear();

  Window& window = send_window_;
  const bool all = window.cover(outgoing_, most_bytes);
  std::byte* next_copy = copies_leaving_.data() + copies_sent_;
  const std::span pieces = std::span(window.pieces).first(window.message.msg_iovlen);
  for (iovec& piece : pieces) {
    if (piece.iov_base != nullptr) continue;
    piece.iov_base = next_copy;
    next_copy += piece.iov_len;
  }
  if (!lender_ || !lender_->would_gain(pieces)) return send_.send(socket(), window.message, all);
  // Not through the ring, which would splice on another thread.
  lent_ = lender_->send(pieces);
  // At once: the peer may have it all, and release the slab, before the next collect().
  drop_sent(std::max(*lent_, 0));
  send_.start([&](io_uring_sqe* entry) { io_uring_prep_poll_add(entry, socket(), POLLOUT); });
}

void Stream::drop_sent(std::size_t count) {
  while (count > 0) {
    const iovec piece = take(outgoing_, count);
    if (piece.iov_base == nullptr) copies_sent_ += piece.iov_len;
    count -= piece.iov_len;
  }
}

void Stream::start_receive(std::span<std::byte> spare, std::size_t most_bytes) {
  Window& window = receive_window_;
  if (window.cover(incoming_, most_bytes) && !spare.empty()) {
    window.pieces[window.message.msg_iovlen++] = {spare.data(), spare.size()};
  }
  receive_.receive(socket(), window.message);
}

void Stream::close() {
  send_.cancel();
  receive_.cancel();
  outgoing_.clear();
  incoming_.clear();
  lender_.reset();
  socket_ = Fd();
}

}  // namespace far::transport::tcp
