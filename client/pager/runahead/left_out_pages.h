#pragma once

#include <vector>

#include "client/pager/tables/page_table.h"
#include "policies/runahead_payoff.h"

namespace far {

/// Pages that runs named and that are left out on purpose. One that the program then misses was
/// really needed, which nothing shows of a page that is fetched.
class LeftOutPages {
 public:
  bool has_room_for(std::uint64_t instruction) const {
    return tests_.size() < kMost &&
           std::ranges::count(tests_, instruction, &Test::instruction) == 0;
  }
  bool contains(PageNumber page) const { return std::ranges::count(tests_, page, &Test::page) > 0; }
  void add(PageNumber page, std::uint64_t instruction, std::uint64_t depth) {
    tests_.push_back({page, instruction, fetched_ + kRunsOfPatience * depth + kLeastPatience});
  }
  /// Time passes in pages.
  void on_fetch() { ++fetched_; }

  void on_miss(PageNumber page, const PageTable& pages, RunaheadPayoff& payoff) {
    on_fetch();
    std::erase_if(tests_, [&](const Test& test) {
      if (test.page != page && fetched_ < test.due) return false;
      // One that has come for another reason tells nothing.
      const PageEntry* entry = pages.find(test.page);
      if (test.page == page || (entry != nullptr && entry->remote())) {
        payoff.on_test(test.instruction, test.page == page);
      }
      return true;
    });
  }

 private:
  static constexpr std::size_t kMost = 8;
  /// Each link of a chain takes a run, so a page may be named several runs before its use.
  static constexpr std::uint64_t kRunsOfPatience = 12;
  static constexpr std::uint64_t kLeastPatience = 256;

  struct Test {
    PageNumber page;
    std::uint64_t instruction = 0;
    std::uint64_t due = 0;
  };

  std::vector<Test> tests_;
  std::uint64_t fetched_ = 0;
};

}  // namespace far
