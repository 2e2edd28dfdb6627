#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "client/store/io/write_buffer.h"
#include "client/store/nodes/node_set.h"

namespace far::store {

/// Fetches pages and checks them, trying one copy after another until a good one turns up.
class Reader {
 public:
  /// The rebuilder's fetch. It never waits for a node, and leaves pages as the nodes hold them.
  static constexpr std::uint32_t kRebuildTag = PageStore::kMostFetches;
  /// From best to worst. A fetch has the worst outcome of its pages.
  enum class Outcome : std::uint8_t { good, lost, unreachable };

  Reader(NodeContext& context, NodeSet& nodes, const WriteBuffer& buffer, Movers& movers);

  void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
             transport::Operation operation);
  void on_completion(RequestTag request_tag, bool ok);
  /// Looks again at the fetches that wait for a node. Returns when it is next due.
  Instant tick();

  bool expects_answer_soon() const {
    return demands_in_flight_ > 0 || (in_flight_ > Pages{} && in_flight_ < kChunkPages);
  }
  bool has_results() const { return !results_.empty(); }
  std::size_t take_results(std::span<FetchResult> results);
  std::optional<Outcome> take_rebuild_outcome() { return std::exchange(rebuild_outcome_, {}); }
  bool has_rebuild_outcome() const { return rebuild_outcome_.has_value(); }
  /// Of one page of the rebuilder's last fetch.
  Outcome rebuild_outcome_of(std::size_t position) const {
    return at(kRebuildTag).pages[position].outcome;
  }
  void add_counters(StoreStatus& status) const;

  // The LineReader shares these.
  /// A complete copy has given a wrong page or line, as `what` says.
  void blame(Node& node, Slab& slab, CopyIndex copy, std::string_view what);
  void add_result(FetchResult result) { results_.push_back(result); }

 private:
  struct Page {
    enum class Step : std::uint8_t { waiting, routed, asked, arrived, settled };

    Slot slot;
    NodeIndex node;
    /// The slab's, when `wrong` was last cleared.
    std::uint16_t generation;
    Step step;
    CopyIndex copy;
    /// The copies that gave other content.
    CopySet wrong;
    /// Whether the copy was complete when it was asked.
    bool expected;
    bool met_damage;
    bool asked_twice;
    /// What the check of its arrival found.
    bool is_good;
    Outcome outcome;
  };
  struct Fetch {
    std::byte* target;
    std::optional<Instant> stalled_since;
    std::uint32_t count;
    std::uint32_t unsettled;
    std::uint32_t requests;
    transport::Operation operation;
    Outcome outcome;
    Mover mover;
    std::array<Page, kChunkPages.count> pages;
  };
  /// Has a fetch's mover check the pages that have arrived.
  struct Check final : Movers::Chore {
    Check(Reader& its_reader, std::uint32_t its_tag) : reader(its_reader), tag(its_tag) {}
    bool run() override;
    void finish() override;

    Reader& reader;
    std::uint32_t tag;
    std::vector<Proof> proofs;
  };

  Fetch& at(std::uint32_t tag) const { return fetches_.as<Fetch>()[tag]; }
  Mover choose_mover(std::uint32_t tag, transport::Operation operation);
  void advance(std::uint32_t tag);
  void route(std::uint32_t tag, std::size_t position);
  bool has_patience(std::uint32_t tag) const;
  bool worth_waiting(std::uint32_t tag, const Slab& slab, CopySet copies) const;
  bool ask(std::uint32_t tag, std::size_t first);
  bool accept(std::uint32_t tag, std::size_t position);
  void check(std::uint32_t tag);
  void on_checked(std::uint32_t tag);
  void take_verdict(Fetch& fetch, Page& page);
  static void settle(Fetch& fetch, Page& page, Outcome outcome);
  void finish(std::uint32_t tag);
  /// At most one line a second for each cause, since a node takes many pages with it.
  bool may_log(Instant& next_line) const;

  NodeContext& context_;
  SlabTable& slabs_;
  NodeSet& nodes_;
  const WriteBuffer& buffer_;
  Movers& movers_;
  Mapping fetches_;
  std::deque<Check> checks_;
  Pages in_flight_;
  std::size_t demands_in_flight_ = 0;
  std::size_t lone_demands_ = 0;
  std::vector<transport::Extent> extents_;
  std::vector<std::uint32_t> parked_;
  std::vector<FetchResult> results_;
  std::optional<Outcome> rebuild_outcome_;
  /// That node is still polling, so it answers the next miss sooner than another would.
  std::optional<NodeIndex> last_demanded_;
  std::uint64_t demanded_ = 0;
  std::uint64_t failed_ = 0;
  std::uint64_t failovers_ = 0;
  Pages repaired_;
  Instant next_damage_line_;
  Instant next_loss_line_;
  Instant next_outage_line_;
};

}  // namespace far::store
