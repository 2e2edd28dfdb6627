#pragma once

#include "preload/offload/costs.h"
#include "preload/offload/remote.h"

namespace far::shim::offloading {

/// One call of a loop that reads in even steps. It takes a window of iterations at a time. The
/// nodes run those whose pages they have, and this thread runs the rest, in their turn.
///
/// The Call always describes the iterations that are left, so it can stop at any point.
class Scan {
 public:
  Scan(offload::Kernel& kernel, offload::Call& call) : kernel_(kernel), call_(call) {}

  void advance();

 private:
  /// Of the next `count` iterations.
  struct Survey {
    Pages missing;
    /// So many read no missing page.
    std::uint64_t local_run = 0;
  };

  // Each of these returns false if the loop itself is to take over.
  bool take_window();
  bool measure();
  bool offload(std::uint64_t count, Pages missing);
  bool run_here(std::uint64_t count);
  /// `log` is moved by `shift` bytes.
  bool commit(const offload::Values& state, std::uint64_t done, std::span<const std::byte> log,
              std::uint64_t shift);
  bool join(const offload::ParsedOutcome& outcome);

  void note_cost(std::uint64_t waited_ns, Pages sent);

  std::span<offload::Stream> streams() const {
    return std::span(call_.streams).first(kernel_.shape.stream_count);
  }
  std::span<const offload::ByteRange> reads() const {
    return std::span(read_).first(kernel_.shape.stream_count);
  }
  std::uint64_t iterations_in(Bytes size) const {
    return std::clamp<std::uint64_t>(size.count / stride_, 1, call_.count);
  }
  std::optional<Survey> survey(std::uint64_t count) const;

  offload::Kernel& kernel_;
  offload::Call& call_;
  Costs& costs_ = Costs::of(kernel_);
  /// Of all streams together.
  std::uint64_t stride_ = 0;
  /// All that the loop reads. A store there would have changed what it read later.
  std::array<offload::ByteRange, offload::kMostStreams> read_{};
  /// Room for the stores of what runs here.
  std::span<std::byte> log_;
};

}  // namespace far::shim::offloading
