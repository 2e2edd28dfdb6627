// A libFuzzer target for the parsers of proto/tcp_frames.h.

#include "proto/tcp_frames.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

void check_request(std::span<const std::byte> input) {
  const auto [verdict, length, request] = frames::parse_request(input);
  if (verdict != frames::Verdict::accepted) return;
  // The node's buffer is finite, so waiting for more must end.
  if (length == 0) return insist(input.size() < frames::kLargestRequest);
  insist(length <= input.size() && frames::parse_request(input.first(length - 1)).length == 0);
  Pages total;
  for (std::size_t index = 0; index < request.ranges; ++index) {
    const Pages size = frames::range_at(input.first(length), index).size;
    insist(size > Pages{} && size <= kChunkPages);
    total += size;
  }
  insist(total > Pages{} && total <= kChunkPages);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  const auto hello = frames::parse_hello(input);
  insist(hello.length == 0 || (hello.length <= size && hello.frame.version == frames::kVersion));
  check_request(input);
  return 0;
}
