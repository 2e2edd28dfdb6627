#include "client/store/io/reader.h"

#include <algorithm>
#include <cstring>

#include "base/log.h"

namespace far::store {

using namespace std::chrono_literals;

/// In pages. Choosing afresh shares out the load, and finds damage in every copy.
static constexpr std::uint64_t kLongestStay = 512;
/// So few threads that wait are served sooner than a mover would wake.
static constexpr std::size_t kMostOwnDemands = 2;
/// Many threads miss in waves, each of which starts with so few. This many in a row is no wave.
static constexpr std::size_t kLongestLull = 8;

Reader::Reader(NodeContext& context, NodeSet& nodes, const WriteBuffer& buffer, Movers& movers)
    : context_(context),
      slabs_(context.slabs),
      nodes_(nodes),
      buffer_(buffer),
      movers_(movers),
      fetches_(Mapping::anonymous(Bytes{sizeof(Fetch) * (kRebuildTag + 1)})) {
  extents_.reserve(kChunkPages.count);
  parked_.reserve(PageStore::kMostFetches);
  results_.reserve(PageStore::kMostFetches);
  for (std::uint32_t tag = 0; tag < kRebuildTag; ++tag) checks_.emplace_back(*this, tag);
}

void Reader::fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
                   transport::Operation operation) {
  Fetch& fetch = at(tag);
  fetch.target = target;
  fetch.stalled_since.reset();
  fetch.count = fetch.unsettled = static_cast<std::uint32_t>(slots.size());
  fetch.operation = operation;
  fetch.outcome = Outcome::good;
  in_flight_ += Pages{slots.size()};
  if (operation == transport::Operation::demand_read) ++demands_in_flight_;
  fetch.mover = choose_mover(tag, operation);
  for (std::size_t position = 0; position < slots.size(); ++position) {
    const Slot slot = slots[position];
    fetch.pages[position] = {.slot = slot};
    slabs_.retain(slot);
    // The check will want it, and a large table is seldom in the cache.
    __builtin_prefetch(&slabs_.digest(slot));
    if (tag != kRebuildTag) slabs_.slab_of(slot).reads += Pages{1};
  }
  advance(tag);
}

Mover Reader::choose_mover(std::uint32_t tag, transport::Operation operation) {
  if (tag == kRebuildTag) return Mover::none;
  if (operation != transport::Operation::demand_read) return movers_.pick(tag);
  lone_demands_ = demands_in_flight_ > kMostOwnDemands ? 0 : lone_demands_ + 1;
  return lone_demands_ > kLongestLull ? Mover::none : movers_.pick(tag);
}

void Reader::advance(std::uint32_t tag) {
  Fetch& fetch = at(tag);
  bool a_link_broke = true;
  while (a_link_broke && fetch.requests == 0) {
    a_link_broke = false;
    for (std::size_t position = 0; position < fetch.count; ++position) {
      if (fetch.pages[position].step == Page::Step::waiting) route(tag, position);
    }
    for (std::size_t position = 0; position < fetch.count; ++position) {
      if (fetch.pages[position].step == Page::Step::routed && !ask(tag, position)) {
        a_link_broke = true;
      }
    }
  }
  if (fetch.requests > 0) return;
  if (fetch.unsettled == 0) return finish(tag);
  parked_.push_back(tag);
}

/// Settles the page, picks a copy to ask, or leaves it waiting for a node.
void Reader::route(std::uint32_t tag, std::size_t position) {
  Fetch& fetch = at(tag);
  Page& page = fetch.pages[position];
  if (const std::byte* buffered = buffer_.find(page.slot)) {
    std::memcpy(fetch.target + position * kPageSize, buffered, kPageSize);
    const bool good = !slabs_.codec().is_sealed(page.slot) || accept(tag, position);
    return settle(fetch, page, good ? Outcome::good : Outcome::lost);
  }
  const Slab& slab = slabs_.slab_of(page.slot);
  if (std::exchange(page.generation, slab.generation) != slab.generation) page.wrong = {};
  // Losing a page is final, and the damage may have happened on the way: ask once more.
  if ((slab.copies - page.wrong).empty() && !std::exchange(page.asked_twice, true)) page.wrong = {};

  const CopySet hopeful = slab.copies - page.wrong;
  const CopySet candidates = hopeful & nodes_.usable_copies(slab);
  if (hopeful.empty() && slab.is_borrowed) {
    // Other nodes may have the part, or get it soon.
    if ((slab.copies.empty() || slab.touched || slab.awaits_loan) && has_patience(tag)) return;
    if (may_log(next_loss_line_)) log::error("no node lends a good copy of a shared region's page");
    settle(fetch, page, Outcome::lost);
  } else if (hopeful.empty() || slabs_.is_lost(page.slot)) {
    if (may_log(next_loss_line_)) {
      log::error("pages are lost: no node has a good copy of them; more --replicas would help");
    }
    slabs_.mark_lost(page.slot);
    settle(fetch, page, Outcome::lost);
  } else if (!candidates.empty()) {
    const bool demand = fetch.operation == transport::Operation::demand_read;
    page.copy = nodes_.best_copy(slab, candidates, demand ? last_demanded_ : std::nullopt);
    page.node = slab.copy(page.copy).node;
    if (demand) last_demanded_ = page.node;
    if (demand && ++demanded_ % kLongestStay == 0) last_demanded_.reset();
    page.expected = slab.complete.has(page.copy);
    page.step = Page::Step::routed;
  } else if (!worth_waiting(tag, slab, hopeful)) {
    const Node& node = nodes_.holder(slab, *hopeful.begin());
    if (tag != kRebuildTag && may_log(next_outage_line_)) {
      log::error("cannot fetch pages: node {} has been out for longer than the outage limit: {}",
                 node.address(), node.problem());
    }
    settle(fetch, page, Outcome::unreachable);
  }
}

/// The fetch's own clock bounds the wait for a node that connects but never delivers.
bool Reader::has_patience(std::uint32_t tag) const {
  std::optional<Instant>& since = at(tag).stalled_since;
  if (!since) since = context_.now;
  return context_.now - *since < context_.options.outage_limit;
}

bool Reader::worth_waiting(std::uint32_t tag, const Slab& slab, CopySet copies) const {
  const auto may_return = [&](const Node& node) {
    return node.outage() < context_.options.outage_limit;
  };
  return tag != kRebuildTag && has_patience(tag) &&
         !(copies & nodes_.copies(slab, may_return)).empty();
}

/// Sends one request for all the routed pages that go to the same node as the one at `first`.
bool Reader::ask(std::uint32_t tag, std::size_t first) {
  Fetch& fetch = at(tag);
  const NodeIndex node = fetch.pages[first].node;
  const auto each_page = [&](auto action) {
    for (std::size_t position = first; position < fetch.count; ++position) {
      Page& page = fetch.pages[position];
      if (page.step == Page::Step::routed && page.node == node) {
        action(page, slabs_.slab_of(page.slot), fetch.target + position * kPageSize);
      }
    }
  };
  extents_.clear();
  each_page([&](const Page& page, const Slab& slab, std::byte* local) {
    append_page(extents_, slab.copy(page.copy).key, slabs_.offset_of(page.slot), local);
  });
  const bool sent = nodes_[node].submit({.sender = RequestTag::Sender::reader,
                                         .operation = fetch.operation,
                                         .mover = fetch.mover,
                                         .detail = tag},
                                        extents_);
  each_page([&](Page& page, Slab& slab, std::byte*) {
    page.step = sent ? Page::Step::asked : Page::Step::waiting;
    if (sent) ++slab.in_flight[page.copy];
  });
  if (sent) ++fetch.requests;
  return sent;
}

void Reader::on_completion(RequestTag request_tag, bool ok) {
  Fetch& fetch = at(request_tag.detail);
  if (!ok) ++failovers_;
  for (std::size_t position = 0; position < fetch.count; ++position) {
    Page& page = fetch.pages[position];
    if (page.step != Page::Step::asked || page.node != request_tag.node) continue;
    page.step = ok ? Page::Step::arrived : Page::Step::waiting;
    if (!ok) slabs_.end_request(slabs_.slab_of(page.slot), page.copy);
  }
  if (--fetch.requests == 0) check(request_tag.detail);
}

bool Reader::accept(std::uint32_t tag, std::size_t position) {
  const Slot slot = at(tag).pages[position].slot;
  std::byte* bytes = at(tag).target + position * kPageSize;
  PageCodec& codec = slabs_.codec();
  if (tag == kRebuildTag) return codec.is_intact(slot, bytes);
  Proof proof = codec.proof_of(slot);
  const bool is_good = codec.decode(proof, bytes);
  codec.learn(slot, proof);
  return is_good;
}

void Reader::check(std::uint32_t tag) {
  Fetch& fetch = at(tag);
  const std::span pages = std::span(fetch.pages).first(fetch.count);
  // One plain page is checked sooner than it is handed over.
  if (fetch.mover != Mover::none && (pages.size() > 1 || slabs_.codec().is_sealed(pages[0].slot))) {
    Check& check = checks_[tag];
    check.proofs.clear();
    for (const Page& page : pages) check.proofs.push_back(slabs_.codec().proof_of(page.slot));
    return movers_.post(fetch.mover, check);
  }
  for (std::size_t position = 0; position < pages.size(); ++position) {
    if (pages[position].step == Page::Step::arrived)
      pages[position].is_good = accept(tag, position);
  }
  on_checked(tag);
}

bool Reader::Check::run() {
  Fetch& fetch = reader.at(tag);
  for (std::size_t position = 0; position < fetch.count; ++position) {
    Page& page = fetch.pages[position];
    if (page.step != Page::Step::arrived) continue;
    std::byte* bytes = fetch.target + position * kPageSize;
    page.is_good = reader.slabs_.codec().decode(proofs[position], bytes, fetch.mover);
  }
  return true;
}

void Reader::Check::finish() {
  for (std::size_t position = 0; position < proofs.size(); ++position)
    reader.slabs_.codec().learn(reader.at(tag).pages[position].slot, proofs[position]);
  reader.on_checked(tag);
}

void Reader::on_checked(std::uint32_t tag) {
  Fetch& fetch = at(tag);
  for (Page& page : std::span(fetch.pages).first(fetch.count)) {
    if (page.step == Page::Step::arrived) take_verdict(fetch, page);
  }
  fetch.unsettled == 0 ? finish(tag) : advance(tag);
}

void Reader::take_verdict(Fetch& fetch, Page& page) {
  page.step = Page::Step::waiting;
  // Only now, so that the copy which gets the blame is still the one that was asked.
  slabs_.end_request(slabs_.slab_of(page.slot), page.copy);
  if (page.is_good) {
    if (page.met_damage) repaired_ += Pages{1};
    return settle(fetch, page, Outcome::good);
  }
  page.wrong.add(page.copy);
  if (!page.expected) return;
  page.met_damage = true;
  blame(nodes_[page.node], slabs_.slab_of(page.slot), page.copy, "page");
}

void Reader::blame(Node& node, Slab& slab, CopyIndex copy, std::string_view what) {
  // Damage seldom stops at one page, so the whole copy is rebuilt.
  slabs_.spoil(slab, copy);
  node.count_bad_page();
  if (may_log(next_damage_line_)) {
    log::warning("node {} returned a {} with a wrong checksum", node.address(), what);
  }
}

void Reader::settle(Fetch& fetch, Page& page, Outcome outcome) {
  page.step = Page::Step::settled;
  page.outcome = outcome;
  fetch.outcome = std::max(fetch.outcome, outcome);
  --fetch.unsettled;
}

void Reader::finish(std::uint32_t tag) {
  const Fetch& fetch = at(tag);
  for (const Page& page : std::span(fetch.pages).first(fetch.count)) slabs_.release(page.slot);
  in_flight_ -= Pages{fetch.count};
  if (fetch.operation == transport::Operation::demand_read) --demands_in_flight_;
  if (tag == kRebuildTag) {
    rebuild_outcome_ = fetch.outcome;
    return;
  }
  if (fetch.outcome != Outcome::good) ++failed_;
  results_.push_back({.tag = tag, .ok = fetch.outcome == Outcome::good, .mover = fetch.mover});
}

Instant Reader::tick() {
  if (parked_.empty()) return Instant::max();
  const std::vector<std::uint32_t> waiting = parked_;
  parked_.clear();
  for (const std::uint32_t tag : waiting) advance(tag);
  return context_.now + 250ms;
}

std::size_t Reader::take_results(std::span<FetchResult> results) {
  const auto count = static_cast<std::ptrdiff_t>(std::min(results.size(), results_.size()));
  std::copy_n(results_.begin(), count, results.begin());
  results_.erase(results_.begin(), results_.begin() + count);
  return static_cast<std::size_t>(count);
}

void Reader::add_counters(StoreStatus& status) const {
  status.failed_fetches = failed_;
  status.failovers = failovers_;
  status.repaired = repaired_;
}

bool Reader::may_log(Instant& next_line) const {
  if (context_.now < next_line) return false;
  next_line = context_.now + 1s;
  return true;
}

}  // namespace far::store
