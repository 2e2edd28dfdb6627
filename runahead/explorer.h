#pragma once

#include <functional>
#include <random>

#include "runahead/code_cache.h"

namespace far::runahead {

/// Follows a program's threads ahead of where they wait, and names the pages that they will miss.
/// Where a jump depends on such a page, it guesses from how that jump has gone before.
class Explorer {
 public:
  using Listener = std::function<void(const Miss&)>;

  explicit Explorer(PageSource& source) : memory_(source), code_(memory_) {}

  /// Ends at the request's limits, or where nothing more can be foreseen.
  void run(const Request& request, const Listener& listener);
  void doubt_code() { code_.doubt(); }
  /// Where the last run ended.
  const State& state() const { return state_; }

 private:
  using Entry = CodeCache::Entry;

  /// The way that the latest guess did not take.
  struct OtherWay {
    std::array<Value, k0> registers;
    Entry* from = nullptr;
    bool is_taken = false;
    std::uint64_t step = 0;
  };
  /// The latest miss of some instructions.
  struct Trail {
    PageNumber page;
    std::uint32_t adjacent = 0;
  };

  void start(const Registers& registers);
  Value find_thread_pointer(std::uint64_t robust_list);
  std::uint64_t cost() const;
  /// These return null at a dead end.
  Entry* follow(Entry& entry);
  Entry* follow_unknown(Entry& entry);
  Entry* back_out();
  Entry* take(Entry& branch, bool is_taken);
  bool guess(Entry& branch);
  /// Whether the miss is one of a scan's, which the prefetchers fetch several times faster.
  bool continues_scan(const Miss& miss);

  Memory memory_;
  CodeCache code_;
  State state_;
  std::uint64_t steps_ = 0;
  OtherWay other_way_;
  unsigned back_outs_ = 0;
  std::array<Trail, 64> trails_{};
  std::minstd_rand random_;
};

}  // namespace far::runahead
