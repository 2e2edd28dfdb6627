#pragma once

#include "client/daemon/workers/conversation.h"
#include "client/offload/batches.h"
#include "proto/node.pb.h"

namespace far::offload {

/// Where some pages of one process were when its worker was last asked. It holds no slot: a node
/// checks each page against its tag, so one that has been replaced only fails its run.
/// Each call may throw Failure.
class PageMap {
 public:
  /// `ranges` are in order, and apart.
  PageMap(Worker& worker, const shim::Token& token, std::vector<PageRange> ranges);
  /// Those parts of its sections with `offload = true` that are in use.
  static std::vector<PageRange> offload_sections(Worker& worker, const shim::Token& token);

  void look();
  /// Has the local pages leave each chunk, unless it has at least `most_local`, and waits for that.
  void send_away(Pages most_local);
  /// From now on, only pages whose bits are set count as away. Call look() after the process has.
  void confirm(std::vector<std::byte> is_missing) { is_missing_ = std::move(is_missing); }

  Pages size() const { return Pages{pages_.size()}; }
  /// Whether some page is on a node that allows offload.
  bool has_sites() const { return !sites_.empty(); }
  const OffloadSite& site(unsigned node) const { return sites_[node]; }
  /// The nodes that can read the page.
  NodeSet nodes_of(PageNumber page) const;
  /// Those that have every page which is on any.
  NodeSet nodes_with_all() const;
  std::vector<PageNumber> pages_on(unsigned node) const;
  /// Sets the request's session, pages, slabs and keys.
  void describe(const Batch& batch, v1::RunRequest& request) const;
  /// Adds to the counters of the batch's section.
  void count(const Batch& batch, bool has_failed) const;

 private:
  struct Page {
    enum class Place : std::uint8_t { elsewhere, local, leaving, zeros, stored };

    Place place = Place::elsewhere;
    std::uint8_t section = 0;
    SealedPage sealed;
  };
  struct Slab {
    NodeSet nodes = 0;
    std::map<unsigned, std::uint64_t> ids;
  };
  struct Target {
    PageRange range;
    std::span<Page> pages;
  };
  struct Sight;

  static Sight see(Worker::Parts& parts, const shim::Token& token, std::span<const Target> targets);
  void look_at(std::span<const PageRange> ranges);
  std::size_t index_of(PageNumber page) const;

  Worker& worker_;
  shim::Token token_;
  std::vector<PageRange> ranges_;
  /// Of each range's first page.
  std::vector<std::size_t> starts_;
  /// The worker fills it in, and may still do so after a Failure.
  std::shared_ptr<std::vector<Page>> storage_;
  std::span<Page> pages_;
  std::vector<std::byte> is_missing_;
  std::vector<OffloadSite> sites_;
  std::unordered_map<std::uint32_t, Slab> slabs_;
  std::map<std::uint64_t, std::array<unsigned char, 16>> keys_;
};

}  // namespace far::offload
