#pragma once

#include <optional>

#include "proto/shim_channel.h"

namespace far::shim::rows {

/// The shim's end of a process's LineArea. Any thread may have one, and no call takes a lock.
class LineLink {
 public:
  /// Nothing, unless the process is attached and its job has short lines.
  static std::optional<LineLink> open();

  /// See LineArea::section_of().
  std::uint8_t section_of(std::uint64_t address) const {
    return area_->section_of(PageNumber::containing(address)).load(std::memory_order_acquire);
  }
  static bool is_away(std::uint8_t section) { return section != 0 && section != LineArea::kLocal; }
  /// For a piece that fard refused, since an earlier fard may have left its page marked as away.
  void stop_asking_for(std::uint64_t address) const {
    if (is_away(section_of(address))) area_->section_of(PageNumber::containing(address)) = 0;
  }
  /// Whether the caches show every change that has been made so far, but for raw calls under way.
  bool are_caches_current() const;
  /// Waits until they show those too. Returns false if no box is free.
  bool catch_up() const;
  /// Also faults in the memory that the cache is waiting for.
  const LineCacheHead& visit_cache(std::size_t section) const;
  LineArea& area() const { return *area_; }

  /// An empty one, or null if all are in use.
  RowBox* claim(RowBox::Kind kind) const;
  /// The same, but it gives other threads some time to finish with theirs.
  RowBox* claim_patiently(RowBox::Kind kind) const;
  void post(RowBox& box) const;
  /// Waits for fard, also through a restart.
  static void await(RowBox& box);
  /// Waits for the prefetches of a batch that starts at this address.
  void await_prefetch(std::uint64_t batch) const;
  static void release(RowBox& box) { box.state.store(RowBox::idle, std::memory_order_release); }

 private:
  LineLink(Channel& channel, LineArea& area) : channel_(&channel), area_(&area) {}

  Channel* channel_;
  LineArea* area_;
};

}  // namespace far::shim::rows
