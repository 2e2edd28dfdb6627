#pragma once

#include <array>
#include <string>

#include "proto/tcp_frames.h"
#include "transport/link.h"
#include "transport/queue.h"

namespace far::transport {

/// A link has one lane, a TCP connection or a queue pair, for each of these.
inline constexpr std::array kLanes{Operation::demand_read, Operation::prefetch_read,
                                   Operation::write};

class LinkBase;

/// The completions that one driver has yet to hand to its caller.
class PendingCompletions {
 public:
  bool empty() const { return entries_.empty(); }
  void add(LinkBase& link, Completion completion) { entries_.push({&link, completion}); }
  void drop_those_of(const LinkBase& link);
  std::size_t hand_over(std::span<Completion> completions);

 private:
  struct Entry {
    LinkBase* link = nullptr;
    Completion completion;
  };

  Queue<Entry> entries_;
};

/// What links of both kinds share: their states, their limits and how they fail.
class LinkBase : public Link {
 public:
  LinkBase(PendingCompletions& finished, Endpoint endpoint)
      : finished_(finished), endpoint_(std::move(endpoint)) {}
  LinkBase(LinkBase&&) = delete;
  ~LinkBase() override { finished_.drop_those_of(*this); }

  State state() const final { return state_; }
  std::string failure() const final { return failure_; }
  bool submit(Operation operation, std::span<const Extent> extents, std::uint64_t tag) final;
  bool submit_lines(Operation operation, const LineList& list, std::uint64_t tag) final;
  void abandon(std::string reason) final { fail({ECANCELED}, std::move(reason)); }
  std::uint32_t take_most_requests() final {
    return static_cast<std::uint32_t>(std::exchange(most_requests_, in_flight_));
  }

  // For its lanes.
  const Endpoint& endpoint() const { return endpoint_; }
  void lane_accepted();
  void complete(std::uint64_t tag, Status status) { finished_.add(*this, {tag, status}); }
  /// Only the first failure counts.
  void fail(Status status, std::string reason);
  void fail_to_connect(Status status);
  void fail_on_refusal(frames::Verdict verdict);
  void fail_on_bad_address();

 private:
  friend class PendingCompletions;

  /// Counts one more request, if the link can take it.
  bool admit();
  void reject(std::uint64_t tag, std::string reason);
  /// The extents hold from one page to a chunk, and none is empty.
  virtual void enqueue(Operation operation, std::span<const Extent> extents, std::uint64_t tag) = 0;
  /// A read, within the limits of frames::judge_lines().
  virtual void enqueue(Operation operation, const LineList& list, std::uint64_t tag) = 0;
  /// Stops every transfer, then completes every request with `status`.
  virtual void shut_down(Status status) = 0;

  PendingCompletions& finished_;
  Endpoint endpoint_;
  State state_ = State::connecting;
  std::string failure_;
  std::size_t lanes_accepted_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t most_requests_ = 0;
};

}  // namespace far::transport
