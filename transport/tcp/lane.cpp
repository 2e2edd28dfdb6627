#include "transport/tcp/lane.h"

#include "base/error.h"
#include "transport/proof.h"

namespace far::transport::tcp {
namespace {

bool continues(const Extent& first, const Extent& second) {
  return first.slab.id == second.slab.id && first.offset + first.size == second.offset;
}

}  // namespace

Lane::Lane(Ring& ring, LinkBase& link, Operation operation, Fd socket, const Address& node)
    : Task(ring),
      link_(link),
      operation_(operation),
      node_(node),
      stream_(*this, std::move(socket), node),
      connect_(*this) {
  set_urgent(operation == Operation::demand_read);
  connect_.start([&](io_uring_sqe* entry) {
    io_uring_prep_connect(entry, stream_.socket(), node_.get(), node_.length());
  });
  stream_.send_copy(frames::bytes_of(
      make_hello(link.endpoint(), Kind::tcp, operation == Operation::demand_read)));
  if (operation == Operation::write) await_header(0);
  await_next_header();
  awaited_.push({.length = sizeof(frames::Reply)});
}

void Lane::enqueue(std::span<const Extent> extents, std::uint64_t tag) {
  send_request(extents);
  await_next_header();
  std::size_t reply_length = sizeof(frames::Reply);
  for (const Extent& extent : extents) {
    const std::span pages(extent.local, to_bytes(extent.size).count);
    if (operation_ == Operation::write) {
      stream_.send_from(pages);
    } else {
      stream_.receive_into(pages);
      reply_length += pages.size();
    }
  }
  awaited_.push({tag, reply_length});
  schedule();
}

void Lane::enqueue(const LineList& list, std::uint64_t tag) {
  const std::size_t count = list.lines.size();
  stream_.send_copy(frames::bytes_of(frames::Request{.action = frames::Action::read_lines,
                                                     .ranges = static_cast<std::uint16_t>(count),
                                                     .sequence = next_sequence_}));
  stream_.send_copy(frames::bytes_of(static_cast<frames::LineSize>(list.size.count)));
  std::byte* next = stream_.send_in_place(count * sizeof(frames::Line)).data();
  for (const Line& line : list.lines) {
    const frames::Line frame{line.slab->id, line.offset, line.tag_offset};
    std::memcpy(next, &frame, sizeof frame);
    next += sizeof frame;
  }
  await_next_header();
  stream_.receive_into({list.local, count * list.size.count});
  stream_.receive_into({list.local_tags, count * frames::kTagSize});
  awaited_.push({tag, sizeof(frames::Reply) + count * (list.size.count + frames::kTagSize)});
  schedule();
}

void Lane::send_request(std::span<const Extent> extents) {
  frames::Request request{
      .action = operation_ == Operation::write ? frames::Action::write : frames::Action::read,
      .ranges = 1,
      .sequence = next_sequence_};
  for (std::size_t index = 1; index < extents.size(); ++index) {
    if (!continues(extents[index - 1], extents[index])) ++request.ranges;
  }
  stream_.send_copy(frames::bytes_of(request));
  for (std::size_t index = 0; index < extents.size();) {
    frames::Range range{extents[index].slab.id, extents[index].offset, extents[index].size};
    while (++index < extents.size() && continues(extents[index - 1], extents[index])) {
      range.size += extents[index].size;
    }
    stream_.send_copy(frames::bytes_of(range));
  }
}

void Lane::await_header(std::uint32_t sequence) {
  stream_.receive_into(std::as_writable_bytes(std::span(&reply_to(sequence), 1)));
}

// Replies to writes are bare headers, so that lane can wait one reply ahead. It is then always
// receiving, which is how an idle link learns that the node has gone.
void Lane::await_next_header() {
  await_header(operation_ == Operation::write ? next_sequence_ + 1 : next_sequence_);
  ++next_sequence_;
}

void Lane::shut_down(Status status) {
  connect_.cancel();
  stream_.close();
  if (!accepted_) awaited_.clear();
  while (!awaited_.empty()) link_.complete(awaited_.pop().tag, status);
}

void Lane::advance() {
  if (is_closed()) return;
  if (const auto result = connect_.take_result()) {
    if (*result < 0) return link_.fail_to_connect({-*result});
    connected_ = true;
  }
  if (!connected_) return;
  const Stream::Progress progress = stream_.collect();
  arrived_ += progress.received;
  take_replies();
  if (!progress.receiving.ok()) fail_on(progress.receiving);
  // A node that hung up may have said why, and the receive will end either way.
  const bool hung_up = progress.sending.code == EPIPE || progress.sending.code == ECONNRESET;
  if (!progress.sending.ok() && !hung_up) fail_on(progress.sending);
  if (!is_closed()) stream_.start();
}

void Lane::take_replies() {
  while (arrived_ >= sizeof(frames::Reply) && check(reply_to(oldest_sequence_)) &&
         arrived_ >= awaited_.front().length) {
    const Awaited done = awaited_.pop();
    arrived_ -= done.length;
    ++oldest_sequence_;
    if (std::exchange(accepted_, true)) {
      link_.complete(done.tag, {});
    } else {
      link_.lane_accepted();
    }
  }
}

bool Lane::check(const frames::Reply& reply) {
  const bool refused = reply.verdict != frames::Verdict::accepted;
  const bool understood = reply.version == frames::kVersion;
  if (refused && (understood || reply.verdict == frames::Verdict::other_version)) {
    link_.fail_on_refusal(reply.verdict);
  } else if (!understood || reply.sequence != oldest_sequence_ || awaited_.empty()) {
    link_.fail({EPROTO}, "the peer's reply makes no sense; is that a far-memnode's data port?");
  }
  return !is_closed();
}

void Lane::fail_on(Status status) {
  link_.fail(status, status.code == ECONNRESET
                         ? "the node closed the connection"
                         : fmt::format("the connection failed: {}", describe(status)));
}

}  // namespace far::transport::tcp
