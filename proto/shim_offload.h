#pragma once

#include "proto/offload_job.h"
#include "proto/shim_messages.h"

/// How the shim has fard run part of a loop on the nodes. Each connection carries one request:
///
///   shim: OffloadRequest    fard: OffloadPlan    shim: content    fard: OffloadResult, content
///
/// The shim's content has a bit for each page of the plan's ranges, which is set if the page is
/// missing from the process. fard's has Outcomes, in order. The program runs the iterations between
/// them. fard hangs up on anything that it cannot do.
namespace far::shim {

/// The most that the streams of one request may span, together.
inline constexpr Bytes kOffloadWindow = mib(256);

struct OffloadRequest {
  Header header{.kind = Kind::offload_request};
  Token token{};
  offload::Job job;
  std::uint64_t count = 0;
  std::array<offload::Stream, offload::kMostStreams> streams{};
  /// Of a walk: it is not worth more pages than this.
  Pages most_pages;
  std::uint64_t image_size = 0;
  std::array<std::byte, offload::kLargestImage> image{};
};

struct OffloadPlan {
  Header header{.kind = Kind::offload_plan};
  /// In the ranges. If that is more than a walk is worth, there are none, and nothing follows.
  Pages pages;
  std::uint64_t range_count = 0;
  std::array<PageRange, 2048> ranges{};
};

struct OffloadResult {
  Header header{.kind = Kind::offload_result};
  Bytes size;
  /// Where the iterations must run in order: how many the program is to run after the Outcomes,
  /// before it asks again.
  std::uint64_t gap = 0;
};

}  // namespace far::shim
