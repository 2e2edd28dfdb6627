// How much new memory a fault fills. A real program races with that, so these wait at each step.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using testing::kHeap;

struct Toucher {
  /// Returns how many pages from `page` on are local once the pager has nothing more to do.
  Pages touch(PageNumber page) {
    fuzz::space_of(*process).fault(page);
    for (int round = 0; round < 20; ++round) host.poll(*process);
    PageNumber end = page;
    for (; is_local(end); ++end) {
    }
    return end - page;
  }

  bool is_local(PageNumber page) const {
    const PageEntry* entry = process->pages.find(page);
    return entry != nullptr && entry->local();
  }

  Bytes budget;
  testing::Host host{};
  Process* process = &host.start(60001, budget);
};

TEST_CASE("new memory is filled a little ahead of a program that goes through it") {
  const auto [budget, chunks] = GENERATE(std::pair(mib(48), 1U), std::pair(mib(512), 4U));
  Toucher toucher{budget};
  Pages most;
  for (PageNumber page = kHeap.first; page < kHeap.first + to_pages(mib(32));) {
    const Pages filled = toucher.touch(page);
    REQUIRE(filled > Pages{});
    most = std::max(most, filled);
    page = page + filled;
  }
  CHECK(most == kChunkPages * chunks);
}

TEST_CASE("little is filled around a page that is touched by itself") {
  Toucher toucher{mib(512)};
  CHECK(toucher.touch(kHeap.first + kChunkPages * 8) == Pages{16});
}

}  // namespace
}  // namespace far
