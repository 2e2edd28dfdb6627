#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "client/store/io/reader.h"

namespace far::store {

/// Completes partial copies, one slab and one small step at a time. It reads as any fetch does, so
/// only checked pages are copied, from whichever copy has them.
class Rebuilder {
 public:
  static constexpr Pages kStep{128};

  Rebuilder(NodeContext& context, NodeSet& nodes, Reader& reader, std::span<std::byte> staging);

  /// The slab's partial copies that are worth completing.
  CopySet targets(const Slab& slab) const;
  void request(const Slab& slab);
  /// Slabs requested and not yet finished.
  std::size_t backlog() const { return queue_.size() + (slab_ != nullptr ? 1 : 0); }
  /// Slabs whose pages could not be reached may be requested again.
  void forget_failures();
  void forget_failure(const Slab& slab) { gaps_.erase(slab.index); }
  /// At most how many pages the slab's last rebuild could not reach.
  Pages unreachable(const Slab& slab) const;

  /// When advance() has something to do.
  Instant due() const;
  void advance();
  /// A page has been put or fetched, so the next step waits a little.
  void note_programs_served() { served_programs_ = true; }
  void on_completion(RequestTag request_tag, bool ok);
  Pages copied() const { return copied_; }

 private:
  /// Pages that were left out, because their only good copy may be on a node that is away.
  struct Gap {
    std::uint32_t first_offset = 0;
    Pages size;
    /// The copies that were being filled.
    CopySet tried;
  };

  void begin_slab();
  void end_slab();
  void note_gap();
  void read_step();
  void write_step(Reader::Outcome outcome);
  void end_step();

  NodeContext& context_;
  SlabTable& slabs_;
  NodeSet& nodes_;
  Reader& reader_;
  std::span<std::byte> staging_;
  std::set<SlabIndex> queue_;
  std::map<SlabIndex, Gap> gaps_;
  Slab* slab_ = nullptr;
  /// In `slab_`, so far.
  Gap gap_;
  /// A node has come or gone since `slab_` was begun.
  bool nodes_changed_ = false;
  std::uint32_t offset_ = 0;
  /// Of the step under way. They hold a reference.
  std::vector<Slot> slots_;
  std::vector<transport::Extent> extents_;
  std::size_t writes_ = 0;
  Instant next_step_;
  bool served_programs_ = false;
  Pages copied_;
};

}  // namespace far::store
