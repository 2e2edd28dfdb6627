// Does what each line of input says, so that a caller can read fard's counters in between.
//
//   pass FIRST PAGES HOT_FIRST HOT_PAGES READS   scans some pages, with random reads of others
//   zipf READS DRIFT                             reads pages by Zipf; see Script::zipf
//   lru PAGES                                    from now on, counts what true LRU would miss of
//   those

#include <iostream>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "bench/kit/access.h"
#include "bench/kit/lru.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

std::uint64_t next_number() {
  std::uint64_t number = 0;
  if (!(std::cin >> number)) throw Error("the script lacks a number");
  return number;
}

class Script {
 public:
  explicit Script(Bytes size) : array_(size), zipf_(array_.pages()) {}

  Report run(const std::string& verb) {
    if (verb == "pass") return pass();
    if (verb == "zipf") return zipf();
    if (verb != "lru") throw Error("the script has {}, not pass, zipf or lru", printable(verb));
    lru_.emplace(next_number());
    return {};
  }

 private:
  struct Part {
    std::uint64_t first = next_number();
    std::uint64_t count = next_number();
  };

  Part next_pages() const {
    const Part pages;
    if (pages.first > array_.pages() || pages.count > array_.pages() - pages.first) {
      throw Error("the script names pages beyond the {} that there are", array_.pages());
    }
    return pages;
  }

  bool misses(std::uint64_t page) const {
    const Instant start = Clock::now();
    array_.read(page * kPageWords, 1);
    return Clock::now() - start > kSlowestHit;
  }

  Report pass() {
    const Part scanned = next_pages();
    const Part hot = next_pages();
    const std::uint64_t reads = next_number();
    if (reads != 0 && hot.count == 0) throw Error("the script has reads, but no hot pages");
    std::uint64_t missed = 0;
    for (std::uint64_t step = 0; step < std::max(scanned.count, reads); ++step) {
      if (step < scanned.count) array_.read_page(scanned.first + step);
      if (step < reads && misses(hot.first + random_.below(hot.count))) ++missed;
    }
    return Report().count("hot_misses", missed);
  }

  /// After every DRIFT reads, the coldest page becomes the hottest, and all others lose a rank.
  /// With 0, the ranks stay.
  Report zipf() {
    const std::uint64_t reads = next_number();
    const std::uint64_t drift = next_number();
    std::uint64_t missed = 0;
    for (std::uint64_t read = 1; read <= reads; ++read) {
      const std::uint64_t page = zipf_.draw(random_);
      array_.read(page * kPageWords, 1);
      if (lru_ && lru_->touch(page)) ++missed;
      if (drift != 0 && read % drift == 0) zipf_.drift();
    }
    return Report().count("lru_misses", missed);
  }

  Array array_;
  Zipf zipf_;
  Random random_{1};
  std::optional<Lru> lru_;
};

}  // namespace

void scripted(const Options& options) {
  Script script(options.size);
  announce_start();
  for (std::string verb; std::cin >> verb;) script.run(verb).print();
}

}  // namespace far::bench
