#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>

namespace far::bench {

/// True LRU, which sees every hit, as no pager can.
class Lru {
 public:
  explicit Lru(std::uint64_t capacity) : capacity_(capacity) {}

  /// Returns whether the page was missing.
  bool touch(std::uint64_t page) {
    if (const auto found = places_.find(page); found != places_.end()) {
      newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
      return false;
    }
    places_[page] = newest_first_.insert(newest_first_.begin(), page);
    if (places_.size() > capacity_) {
      places_.erase(newest_first_.back());
      newest_first_.pop_back();
    }
    return true;
  }

 private:
  std::uint64_t capacity_;
  std::list<std::uint64_t> newest_first_;
  std::unordered_map<std::uint64_t, std::list<std::uint64_t>::iterator> places_;
};

}  // namespace far::bench
