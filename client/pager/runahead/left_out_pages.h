#pragma once

#include <vector>

#include "client/pager/fetch/fetcher.h"
#include "policies/runahead_payoff.h"

namespace far {

/// Pages from near the ends of some first passes, left out on purpose. A miss on one shows
/// that the run foresaw rightly, which no fetched page can show, and that the next run is due.
class LeftOutPages {
 public:
  struct Page {
    PageNumber page;
    std::uint32_t thread = 0;
    std::uint64_t instruction = 0;
    /// So many more of the thread's misses are taken to lie on the stretch that the run covered.
    std::uint64_t stragglers = 0;
    /// After so many more fetches it is taken to have been wrong.
    std::uint64_t patience = 0;
    /// Its run could have gone on.
    bool has_sequel = false;
  };

  bool contains(PageNumber page) const { return std::ranges::count(pages_, page, &Page::page) > 0; }
  void add(const Page& page) {
    if (pages_.size() < kMost) pages_.push_back(page);
  }
  void on_fetch() { ++fetched_; }

  /// Returns whether a run from here would only go over the same stretch again.
  bool on_miss(const Fault& fault, const PageTable& table, RunaheadPayoff& payoff) {
    const std::uint64_t fetched = std::exchange(fetched_, 0) + 1;
    bool is_straggler = false;
    bool was_left_out = false;
    bool has_sequel = false;
    std::erase_if(pages_, [&](Page& each) {
      if (each.page == fault.page) {
        payoff.on_test(each.instruction, true);
        was_left_out = true, has_sequel = each.has_sequel;
        return true;
      }
      // One that has come for another reason tells nothing.
      const PageEntry* entry = table.find(each.page);
      if (entry == nullptr || !entry->remote()) return true;
      if (each.patience < fetched) return payoff.on_test(each.instruction, false), true;
      each.patience -= fetched;
      if (each.thread == fault.thread && each.stragglers > 0)
        --each.stragglers, is_straggler = true;
      return false;
    });
    return was_left_out ? !has_sequel : is_straggler;
  }

 private:
  static constexpr std::size_t kMost = 32;

  std::vector<Page> pages_;
  /// Since the last miss.
  std::uint64_t fetched_ = 0;
};

}  // namespace far
