#include "transport/tcp/connection.h"

#include <cstring>

namespace far::transport::tcp {

using frames::Verdict;

Connection::Connection(ConnectionOwner& owner, Fd socket, const Address& local)
    : Task(owner.ring()),
      owner_(owner),
      deadline_(owner.new_deadline()),
      stream_(*this, std::move(socket), local, owner.lending_pipe()) {
  schedule();
}

Connection::~Connection() {
  if (awaits_turn_) owner_.scheduler().leave(*session_->host, *this);
}

void Connection::advance() {
  const Stream::Progress progress = stream_.collect();
  if (!progress.receiving.ok() || !progress.sending.ok()) return owner_.close(*this);
  input_end_ += progress.spilled;
  bool more = true;
  while (more && !refused_ && !is_backed_up()) {
    more = session_ == nullptr ? take_hello() : in_write_ ? take_pages() : take_request();
  }
  if (refused_ && stream_.pieces_to_send() == 0) return owner_.close(*this);
  if (session_ != nullptr && owner_.scheduler().contended()) {
    session_->host->owed += Bytes{progress.sent + progress.received + progress.spilled};
    if (!awaits_turn_ && stream_.next_short_calls() > Bytes{}) {
      awaits_turn_ = true;
      owner_.scheduler().wait(*session_->host, *this, urgent_lane_);
    }
  }
  if (!awaits_turn_) stream_.start(room_for_input());
}

Bytes Connection::take_turn() {
  awaits_turn_ = false;
  const Bytes size = stream_.next_short_calls();
  stream_.start(room_for_input(), true);
  return size;
}

bool Connection::take_hello() {
  const auto [verdict, length, hello] = frames::parse_hello(unread());
  if (verdict != Verdict::accepted) return refuse(verdict);
  if (length == 0) return false;
  const ConnectionOwner::Entry entry = owner_.admit(hello);
  if (entry.verdict != Verdict::accepted) return refuse(entry.verdict);
  session_ = entry.session;
  deadline_ = Instant::max();
  urgent_lane_ = hello.urgent != 0;
  set_urgent(urgent_lane_);
  input_start_ += length;
  reply(Verdict::accepted);
  return true;
}

bool Connection::take_request() {
  const auto [verdict, length, request] = frames::parse_request(unread());
  if (verdict != Verdict::accepted) return refuse(verdict);
  if (length == 0) return false;
  sequence_ = request.sequence;
  if (request.action == frames::Action::read_lines) return take_lines(unread().first(length));
  if (const Verdict access = check_ranges(request); access != Verdict::accepted) {
    return refuse(access);
  }
  in_write_ = request.action == frames::Action::write;
  if (!in_write_) reply(Verdict::accepted);
  queue_pages(request);
  input_start_ += length;
  return true;
}

// Pages that came in with their request are copied; the rest are received in place.
bool Connection::take_pages() {
  input_start_ += stream_.deliver(unread());
  if (stream_.awaits_bytes()) return false;
  in_write_ = false;
  reply(Verdict::accepted);
  return true;
}

bool Connection::take_lines(std::span<const std::byte> request) {
  if (stream_.pieces_to_send() == 0) gatherer_.reset();
  // The end of a send brings this request up again.
  if (!gatherer_.has_room_for(request)) return false;
  const auto [verdict, bytes] = gatherer_.gather(request, session_->slabs);
  if (verdict != Verdict::accepted) return refuse(verdict);
  reply(Verdict::accepted);
  stream_.send_from(bytes);
  account(Bytes{bytes.size()});
  input_start_ += request.size();
  return true;
}

Verdict Connection::check_ranges(const frames::Request& request) const {
  for (std::size_t index = 0; index < request.ranges; ++index) {
    const frames::Range range = frames::range_at(unread(), index);
    const auto slab = session_->slabs.find(range.slab);
    if (slab == session_->slabs.end()) return Verdict::unknown_slab;
    if (request.action == frames::Action::write && session_->read_only.contains(range.slab))
      return Verdict::read_only;
    const Pages size{slab->second.size() / kPageSize};
    if (range.size > size.beyond(range.offset)) return Verdict::out_of_range;
  }
  return Verdict::accepted;
}

void Connection::queue_pages(const frames::Request& request) {
  Bytes total;
  for (std::size_t index = 0; index < request.ranges; ++index) {
    const frames::Range range = frames::range_at(unread(), index);
    const auto pages = session_->slabs.at(range.slab)
                           .subspan(to_bytes(range.offset).count, to_bytes(range.size).count);
    if (in_write_) {
      stream_.receive_into(pages);
    } else {
      stream_.send_from(pages);
    }
    total += to_bytes(range.size);
  }
  account(total);
}

void Connection::account(Bytes size) {
  owner_.note_request(in_write_, size);
  owner_.scheduler().note(*session_->host, size);
}

void Connection::reply(Verdict verdict) {
  stream_.send_copy(frames::bytes_of(frames::Reply{.verdict = verdict, .sequence = sequence_}));
}

bool Connection::refuse(Verdict verdict) {
  reply(verdict);
  refused_ = true;
  deadline_ = std::min(deadline_, owner_.new_deadline());
  ++owner_.traffic().refused;
  return false;
}

std::span<std::byte> Connection::room_for_input() {
  if (refused_ || stream_.is_receiving() || is_backed_up()) return {};
  const auto left = unread();
  std::memmove(input_.data(), left.data(), left.size());
  input_start_ = 0;
  input_end_ = left.size();
  return std::span(input_).subspan(input_end_);
}

}  // namespace far::transport::tcp
