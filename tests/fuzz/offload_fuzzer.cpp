// A host's request to run a loop, and a node's reply.

#include "client/offload/batches.h"
#include "memnode/refusal.h"
#include "memnode/run_request.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using namespace far::offload;
using fuzz::insist;

fuzz::Milestone request_accepted("a request is accepted");
fuzz::Milestone request_refused("a request is refused");
fuzz::Milestone reply_accepted("a reply with stores is accepted");
fuzz::Milestone reply_refused("a reply is refused");

template <typename Item>
void append(std::string& bytes, const Item& item) {
  bytes.append(reinterpret_cast<const char*>(&item), sizeof item);
}

/// Few random bytes are sound, so these start as sound ones.
void damage(std::string& bytes, fuzz::Input& input) {
  while (input.below(4) == 3 && !bytes.empty()) {
    const std::size_t place = input.below(bytes.size());
    input.below(8) == 7 ? bytes.resize(place) : void(bytes[place] = input.take<char>());
  }
}

void check_request(fuzz::Input& input, const Shape& shape) {
  v1::RunRequest message;
  append(*message.mutable_job(), Job{.shape = shape});
  append(*message.mutable_slices(), Slice{0, 1});
  message.set_image("code");
  message.add_slab_ids(1);
  message.add_keys("sixteen letters!");
  PageNumber next = input.below(4) == 3 ? kSandboxRange.first : PageNumber{1};
  for (std::size_t left = input.below(6) + 1; left > 0; --left, ++next)
    append(*message.mutable_pages(),
           StoredPage{.page = next = next + Pages{input.below(2)}, .slab = 0});
  for (std::string* field : {message.mutable_job(), message.mutable_slices(),
                             message.mutable_pages(), message.mutable_keys(0)})
    damage(*field, input);
  try {
    const memnode::RunRequest request(message);
    request_accepted.reach();
    insist(request.job.shape.state_count <= kMostValues && request.job.shape.entry < 4,
           "the job stays in bounds");
    auto page = request.pages.begin();
    for (const PageRange range : request.ranges) {
      insist(range.within(kSandboxRange).empty(), "no page lies over the sandbox");
      for (PageNumber number = range.first; number < range.end; ++number, ++page) {
        insist(page != request.pages.end() && page->page == number, "the ranges are the pages");
        insist(page->slab == StoredPage::kZeros || page->slab + page->key == 0,
               "a page has a slab and a key");
      }
    }
    insist(page == request.pages.end(), "every page is in a range");
  } catch (const memnode::Refusal&) {
    request_refused.reach();
  }
}

void check_reply(fuzz::Input& input, const Shape& shape) {
  const Batch batch{.slices = {{0, 10}, {20, 10}}};
  std::string reply;
  for (const Slice slice : batch.slices) {
    append(reply, Outcome{slice, slice.count, sizeof(ByteRange) + 8});
    reply.append(size_of_state(shape), 's');
    append(reply, ByteRange{kPageSize, 1 + input.below(8)});
    reply.append(8, 'b');
  }
  damage(reply, input);
  const auto bytes = std::as_bytes(std::span(reply));
  const auto outcomes = parse_reply(shape, batch, bytes);
  if (!outcomes) return reply_refused.reach();
  reply_accepted.reach();
  for (const Slice* slice = batch.slices.data(); const ParsedOutcome& outcome : *outcomes) {
    insist(outcome.slice.first == slice->first && outcome.done <= slice->count,
           "only what was asked is answered");
    ++slice;
    const auto check = [&](ByteRange entry, const std::byte* stored) {
      insist(entry.size <= static_cast<std::size_t>(bytes.data() + bytes.size() - stored),
             "a store lies in the reply");
    };
    insist(for_each_store(outcome.log, check), "a log is whole");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::Input input(data, size);
  Shape shape{.state_count = static_cast<std::uint32_t>(input.below(kMostValues + 1)),
              .most_logged = 24};
  shape.bits.fill(64);
  check_request(input, shape);
  check_reply(input, shape);
  return 0;
}
