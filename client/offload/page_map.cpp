#include "client/offload/page_map.h"

namespace far::offload {
namespace {

using namespace std::chrono_literals;

/// The worker serves nobody while it looks at so many.
constexpr Pages kPagesInLook = to_pages(mib(32));
constexpr Duration kLongestStandstill = 50ms;

bool allows_offload(const Process& process, const Region& region) {
  return process.job.sections[region.traits.section].config.offload &&
         !process.is_undecidable(region.range);
}

}  // namespace

struct PageMap::Sight {
  /// If not, the tables may be behind the process.
  bool is_current = false;
  std::map<std::uint32_t, std::vector<OffloadSite>> sites;
  std::map<std::uint64_t, std::array<unsigned char, 16>> keys;
};

PageMap::PageMap(Worker& worker, const shim::Token& token, std::vector<PageRange> ranges)
    : worker_(worker), token_(token), ranges_(std::move(ranges)) {
  Pages total;
  for (const PageRange range : ranges_)
    starts_.push_back(std::exchange(total, total + range.size()).count);
  storage_ = std::make_shared<std::vector<Page>>(total.count);
  pages_ = *storage_;
}

std::vector<PageRange> PageMap::offload_sections(Worker& worker, const shim::Token& token) {
  return ask(worker, [token](Worker::Parts& parts) {
    const Process& process = process_in(parts, token);
    RangeSet used;
    for (const Region& region : process.regions.within(kUserSpace)) {
      if (!allows_offload(process, region)) continue;
      process.pages.view(region.range,
                         [&](PageRange part, std::span<const PageEntry>) { used.add(part); });
    }
    std::vector<PageRange> ranges;
    for (; !used.empty(); used.remove(used.front())) ranges.push_back(used.front());
    return ranges;
  });
}

PageMap::Sight PageMap::see(Worker::Parts& parts, const shim::Token& token,
                            std::span<const Target> targets) {
  const Process& process = process_in(parts, token);
  Sight sight{.is_current = process.fence.may_serve() && process.fence.may_fetch() &&
                            !process.fence.has_parked()};
  std::pair<std::uint32_t, std::uint64_t> latest;
  const auto place = [&](Page& page, const PageEntry& entry) {
    page.place = entry.absent() ? Page::Place::zeros : Page::Place::local;
    // Were a prefetch left to the program, it would start another.
    if (entry.local() || entry.slot == Slot::none) return;
    const std::optional<SealedPage> sealed = parts.store->locate(entry.slot);
    page.place = !sealed               ? Page::Place::elsewhere
                 : sealed->is_buffered ? Page::Place::leaving
                                       : Page::Place::stored;
    if (!sealed) return;
    page.sealed = *sealed;
    if (latest == std::pair(sealed->slab, sealed->key_id)) return;
    latest = {sealed->slab, sealed->key_id};
    if (!sight.sites.contains(sealed->slab))
      sight.sites[sealed->slab] = parts.store->sites_of(*sealed);
    if (!sight.keys.contains(sealed->key_id))
      sight.keys[sealed->key_id] = parts.store->key_of(*sealed);
  };
  for (const Target& target : targets) {
    std::ranges::fill(target.pages, Page{});
    for (const Region& region : process.regions.within(target.range)) {
      if (!allows_offload(process, region)) continue;
      const auto pages_of = [&](PageRange part) {
        return target.pages.subspan((part.first - target.range.first).count, part.size().count);
      };
      std::ranges::fill(pages_of(region.range), Page{Page::Place::zeros, region.traits.section});
      process.pages.view(region.range, [&](PageRange part, std::span<const PageEntry> entries) {
        for (const PageEntry* entry = entries.data(); Page & page : pages_of(part))
          place(page, *entry++);
      });
    }
  }
  return sight;
}

void PageMap::look_at(std::span<const PageRange> ranges) {
  std::vector<Target> targets;
  for (const PageRange range : ranges)
    targets.push_back({range, pages_.subspan(index_of(range.first), range.size().count)});
  const auto look = [token = token_, targets, kept = storage_](Worker::Parts& parts) {
    return see(parts, token, targets);
  };
  Sight sight;
  for (const Instant end = Clock::now() + kLongestStandstill;
       !(sight = ask(worker_, look)).is_current;) {
    if (Clock::now() > end) throw Failure(EAGAIN, "its mappings keep changing");
    std::this_thread::sleep_for(200us);
  }
  keys_.merge(sight.keys);
  for (const auto& [number, sites] : sight.sites) {
    Slab& slab = slabs_[number] = {};
    for (const OffloadSite& site : sites) {
      const auto node = static_cast<unsigned>(
          std::ranges::find(sites_, site.identity, &OffloadSite::identity) - sites_.begin());
      if (node >= sizeof(NodeSet) * 8) continue;
      if (node == sites_.size()) sites_.push_back(site);
      if (sites_[node].session != site.session) continue;
      slab.nodes |= NodeSet{1} << node;
      slab.ids[node] = site.slab_id;
    }
  }
}

void PageMap::look() {
  std::vector<PageRange> group;
  Pages size;
  for (const PageRange range : ranges_) {
    for_each_piece(range, kPagesInLook, [&](PageRange piece) {
      group.push_back(piece);
      size += piece.size();
      if (size < kPagesInLook) return;
      look_at(std::exchange(group, {}));
      size = {};
    });
  }
  if (!group.empty()) look_at(group);
}

void PageMap::send_away(Pages most_local) {
  const auto count_in = [&](PageRange chunk, Page::Place place) {
    return Pages(std::ranges::count(pages_.subspan(index_of(chunk.first), chunk.size().count),
                                    place, &Page::place));
  };
  const auto left_in = [&](PageRange chunk) {
    return count_in(chunk, Page::Place::local) + count_in(chunk, Page::Place::leaving);
  };
  std::vector<PageRange> awaited;
  for (const PageRange range : ranges_) {
    for_each_piece(range, kChunkPages, [&](PageRange chunk) {
      if (left_in(chunk) > Pages{} && count_in(chunk, Page::Place::local) < most_local)
        awaited.push_back(chunk);
    });
  }
  if (awaited.empty()) return;
  ask(worker_, [token = token_, awaited](Worker::Parts& parts) {
    for (const PageRange chunk : awaited)
      WorkQueue::add(process_in(parts, token), WorkQueue::Action::evict, chunk);
  });
  // They leave in order, and some may never: those that are pinned, or in use.
  constexpr std::size_t kWatched = kPagesInLook.count / kChunkPages.count;
  for (Instant progressed = Clock::now();
       !awaited.empty() && Clock::now() - progressed < kLongestStandstill;) {
    std::this_thread::sleep_for(300us);
    const std::span watched = std::span(awaited).first(std::min(awaited.size(), kWatched));
    look_at(watched);
    if (std::erase_if(awaited, [&](PageRange chunk) { return left_in(chunk) == Pages{}; }) > 0)
      progressed = Clock::now();
  }
}

std::size_t PageMap::index_of(PageNumber page) const {
  const auto range = std::ranges::upper_bound(ranges_, page, {}, &PageRange::first) - 1;
  return starts_[range - ranges_.begin()] + (page - range->first).count;
}

NodeSet PageMap::nodes_of(PageNumber page) const {
  const std::size_t index = index_of(page);
  if ((is_missing_[index / 8] >> index % 8 & std::byte{1}) == std::byte{} || sites_.empty())
    return 0;
  if (pages_[index].place == Page::Place::zeros) return ~NodeSet{} >> (64 - sites_.size());
  return pages_[index].place == Page::Place::stored ? slabs_.at(pages_[index].sealed.slab).nodes
                                                    : 0;
}

NodeSet PageMap::nodes_with_all() const {
  NodeSet nodes = slabs_.empty() ? 0 : ~NodeSet{};
  for (const auto& [number, slab] : slabs_) nodes &= slab.nodes;
  return nodes;
}

std::vector<PageNumber> PageMap::pages_on(unsigned node) const {
  std::vector<PageNumber> found;
  for (const PageRange range : ranges_) {
    for (PageNumber page = range.first; page < range.end; ++page) {
      if ((nodes_of(page) >> node & 1U) != 0) found.push_back(page);
    }
  }
  return found;
}

void PageMap::describe(const Batch& batch, v1::RunRequest& request) const {
  const OffloadSite& site = sites_[batch.node];
  request.mutable_session()->set_id(site.session);
  request.mutable_session()->set_secret(site.secret.data(), site.secret.size());
  std::map<std::uint32_t, std::uint16_t> slab_places;
  std::map<std::uint64_t, std::uint16_t> key_places;
  std::string& packed = *request.mutable_pages();
  packed.reserve(batch.pages.size() * sizeof(StoredPage));
  for (const PageNumber number : batch.pages) {
    StoredPage stored{number};
    if (const Page& page = pages_[index_of(number)]; page.place == Page::Place::stored) {
      const SealedPage& sealed = page.sealed;
      const auto [slab, is_new_slab] = slab_places.try_emplace(sealed.slab, slab_places.size());
      if (is_new_slab) request.add_slab_ids(slabs_.at(sealed.slab).ids.at(batch.node));
      const auto [key, is_new_key] = key_places.try_emplace(sealed.key_id, key_places.size());
      if (is_new_key)
        request.add_keys(keys_.at(sealed.key_id).data(), sizeof keys_.at(sealed.key_id));
      stored = {number, sealed.nonce, sealed.tag, sealed.offset, slab->second, key->second};
    }
    packed.append(reinterpret_cast<const char*>(&stored), sizeof stored);
  }
}

void PageMap::count(const Batch& batch, bool has_failed) const {
  worker_.call([token = token_, section = pages_[index_of(batch.pages.front())].section,
                size = Pages{batch.pages.size()}, has_failed](Worker::Parts& parts) {
    SectionCounters& counters = process_in(parts, token).job.sections[section].counters;
    has_failed ? void(++counters.offload_failures) : void(counters.offloaded += size);
  });
}

}  // namespace far::offload
