#pragma once

#include <thread>

#include "client/shared/catalog.h"

namespace far::shared {

/// Mends the regions that this host may read, on a thread of its own: it makes up for lost and
/// damaged copies, empties nodes that drain, and finishes what a host that died had begun.
/// Every host does this, so a region needs none in particular. Its owner's host goes first.
class Caretaker {
 public:
  explicit Caretaker(Catalog& catalog)
      : catalog_(catalog), thread_([this](const std::stop_token& stop) { run(stop); }) {}

 private:
  struct Trouble {
    Instant since;
    /// The identities of the nodes whose copies could have been dropped in the last round.
    std::set<std::uint64_t> droppable;
  };
  using PartName = std::pair<std::string, std::uint32_t>;

  void run(const std::stop_token& stop);
  void tend_all();
  void follow_drains(const Survey& survey);
  void finish_changes(const Survey& survey, const Region& region);
  void tend(const Survey& survey, const Region& region, std::uint32_t part, Trouble& trouble);
  /// Returns false if it failed, and would again at once.
  bool copy(const Survey& survey, const Region& region, std::uint32_t part, const Member& target);
  void report_health(const Survey& survey);

  Catalog& catalog_;
  std::map<PartName, Trouble> troubles_;
  /// The identities of the nodes that this host's operator drains.
  std::set<std::uint64_t> drained_;
  /// After this, the round's survey is too old to act on.
  Instant round_ends_;
  bool has_acted_ = false;
  bool was_degraded_ = false;
  std::string last_failure_;
  std::jthread thread_;
};

}  // namespace far::shared
