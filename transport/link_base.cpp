#include "transport/link_base.h"

#include "base/error.h"

namespace far::transport {
namespace {

bool is_one_transfer(std::span<const Extent> extents) {
  Pages room = kChunkPages;
  for (const Extent& extent : extents) {
    if (extent.size == Pages{} || extent.size > room) return false;
    room -= extent.size;
  }
  return !extents.empty();
}

}  // namespace

void PendingCompletions::drop_those_of(const LinkBase& link) {
  entries_.erase_if([&](const Entry& entry) { return entry.link == &link; });
}

std::size_t PendingCompletions::hand_over(std::span<Completion> completions) {
  const std::size_t count = std::min(completions.size(), entries_.size());
  for (Completion& completion : completions.first(count)) {
    const Entry entry = entries_.pop();
    --entry.link->in_flight_;
    completion = entry.completion;
  }
  return count;
}

bool LinkBase::admit() {
  if (state_ != State::up || in_flight_ == kMostRequests) return false;
  most_requests_ = std::max(most_requests_, ++in_flight_);
  return true;
}

void LinkBase::reject(std::uint64_t tag, std::string reason) {
  complete(tag, {EINVAL});
  fail({EINVAL}, std::move(reason));
}

bool LinkBase::submit(Operation operation, std::span<const Extent> extents, std::uint64_t tag) {
  if (!admit()) return false;
  if (is_one_transfer(extents)) {
    enqueue(operation, extents, tag);
  } else {
    reject(tag, "a request has an empty extent, no extent, or more than 2 MiB");
  }
  return true;
}

bool LinkBase::submit_lines(Operation operation, const LineList& list, std::uint64_t tag) {
  if (!admit()) return false;
  if (operation != Operation::write &&
      frames::judge_lines(list.lines.size(), list.size.count) == frames::Verdict::accepted) {
    enqueue(operation, list, tag);
  } else {
    reject(tag, "a request for lines is a write, or has none, too many, or a wrong size");
  }
  return true;
}

void LinkBase::lane_accepted() {
  if (++lanes_accepted_ == kLanes.size() && state_ == State::connecting) state_ = State::up;
}

void LinkBase::fail(Status status, std::string reason) {
  if (state_ == State::broken) return;
  state_ = State::broken;
  failure_ = std::move(reason);
  shut_down(status);
}

void LinkBase::fail_to_connect(Status status) {
  fail(status, fmt::format("cannot connect to {} port {}: {}", endpoint_.host, endpoint_.port,
                           describe(status)));
}

void LinkBase::fail_on_refusal(frames::Verdict verdict) {
  fail({EACCES}, fmt::format("the node refused: {}", frames::describe(verdict)));
}

void LinkBase::fail_on_bad_address() {
  fail({EINVAL},
       fmt::format("cannot connect to \"{}\": it is not a numeric address", endpoint_.host));
}

}  // namespace far::transport
