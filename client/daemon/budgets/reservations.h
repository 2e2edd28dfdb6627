#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/pager/pager.h"
#include "client/store/node_store.h"

namespace far {

/// Keeps enough leased for the reserves of a worker's jobs, on top of what its other jobs use.
class Reservations {
 public:
  /// Reserves that are not yet in their jobs' records.
  using Wishes = std::map<const Job*, Pages>;

  Reservations(Pager& pager, NodeStore& store) : pager_(pager), store_(store) {}

  void update(const Wishes& wishes);
  Pages missing() const { return total_.beyond(store_.leased_slots()); }
  /// Nothing while waiting may still bring what is missing.
  std::optional<std::string> why_unmet() const;

 private:
  Pager& pager_;
  NodeStore& store_;
  Pages total_;
};

}  // namespace far
