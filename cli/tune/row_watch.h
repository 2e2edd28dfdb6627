#pragma once

#include <map>

#include "cli/tune/sampler.h"
#include "policies/tuning/profile.h"
#include "proto/shim_profile.h"

namespace far::cli {

/// Finds out what far_gather and far_scatter make of the pages that are fetched. It follows each
/// sampled page from its fetch until it leaves.
class RowWatch {
 public:
  void on_used(ProcessPage page, shim::RowPart part);
  void on_expected(ProcessPage page);
  void on_fetched(std::uint32_t process, PageRange range, std::size_t object);
  /// Evicted or unmapped.
  void on_gone(std::uint32_t process, PageRange range);

  /// Counts the pages that have gone. Nothing, if too few of them were fetched for rows.
  std::optional<tuning::RowUse> use_of(std::size_t object) const;

 private:
  struct Stay {
    /// Known once it has been fetched.
    std::optional<std::size_t> object;
    /// A call named one of its rows before that.
    bool was_asked_for = false;
    std::uint32_t row_size = 0;
    /// A bit for each of the shortest lines.
    std::uint64_t used = 0;
  };
  struct Tally {
    double fetches = 0;
    double for_rows = 0;
    /// In pages.
    double used = 0;
    std::map<std::uint32_t, double> by_row_size;
  };

  Stay& ask_for(ProcessPage page);
  void count(const Stay& stay);

  std::map<ProcessPage, Stay> stays_;
  std::map<std::size_t, Tally> tallies_;
};

}  // namespace far::cli
