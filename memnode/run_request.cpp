#include "memnode/run_request.h"

#include "base/ocb.h"
#include "memnode/refusal.h"

namespace far::memnode {
namespace {

void require_sound(bool is_sound, const char* what) {
  if (!is_sound) throw Refusal(Refusal::Cause::malformed, std::string("the request has ") + what);
}

template <typename Item>
std::vector<Item> unpack(const std::string& bytes, const char* what) {
  require_sound(!bytes.empty() && bytes.size() % sizeof(Item) == 0, what);
  std::vector<Item> items(bytes.size() / sizeof(Item));
  std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
  return items;
}

}  // namespace

RunRequest::RunRequest(const v1::RunRequest& message)
    : job(unpack<offload::Job>(message.job(), "a job of another version").front()),
      slices(unpack<offload::Slice>(message.slices(), "no whole slices")),
      pages(unpack<offload::StoredPage>(message.pages(), "no whole pages")) {
  require_sound(job.version == offload::kJobVersion, "a job of another version");
  require_sound(offload::is_sound(job.shape), "a damaged job");
  require_sound(
      message.image().size() <= offload::kLargestImage && job.shape.entry < message.image().size(),
      "no code, or too much");
  require_sound(slices.size() <= offload::kMostSlices &&
                    std::ranges::count(slices, 0U, &offload::Slice::count) == 0,
                "too many slices, or an empty one");
  const auto is_key = [](const std::string& key) { return key.size() == sizeof(Ocb::Key); };
  require_sound(message.keys_size() <= 256 && std::ranges::all_of(message.keys(), is_key),
                "a wrong key");
  require_sound(message.slab_ids_size() < offload::StoredPage::kZeros, "too many slabs");
  for (const offload::StoredPage& stored : pages) {
    const PageNumber page = stored.page;
    require_sound(page.index > 0 && page.index < 1ULL << 35U &&
                      !offload::kSandboxRange.contains(page) &&
                      (ranges.empty() || page >= ranges.back().end),
                  "a page that is out of order, or where none can be");
    require_sound(stored.slab == offload::StoredPage::kZeros ||
                      (stored.slab < message.slab_ids_size() && stored.key < message.keys_size()),
                  "a page with no slab or no key");
    if (ranges.empty() || page > ranges.back().end) ranges.push_back({page, page});
    ++ranges.back().end;
  }
  require_sound(ranges.size() <= offload::Desk::kMostRanges, "pages that are too scattered");
  for (const PageRange range : ranges)
    file_size = offload::place_in_file(range, file_size) + range.size();
}

}  // namespace far::memnode
