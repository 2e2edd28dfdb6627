#include "cli/tune/recorder.h"

#include <deque>
#include <list>
#include <random>

#include "cli/tune/context_file.h"
#include "tests/support/catch.h"

namespace far::cli {
namespace {

using Kind = shim::TraceEvent::Kind;
using tuning::Pattern;

constexpr std::uint64_t kPages = 2048;
constexpr PageNumber kFirst{1U << 20U};
constexpr std::int64_t kAccessNanoseconds = 5000;

/// Shows a recorder what fard would: one object, behind a FIFO cache that hides every hit.
tuning::Profile record(const std::vector<std::uint64_t>& accesses, std::size_t room) {
  Recorder recorder(0);
  std::int64_t now = 0;
  std::vector<bool> local(kPages);
  std::deque<std::uint64_t> arrivals;
  const auto tell = [&](Kind kind, std::uint64_t page, std::uint64_t value = 0) {
    recorder.add({now, PageRange::of(kFirst + Pages{page}, Pages{1}), value, 1, kind});
  };
  const auto evict = [&](std::uint64_t page) {
    if (local[page]) tell(Kind::evicted, page, page % 4 == 0 ? 1 : 0);
    local[page] = false;
  };
  recorder.add(
      {0, PageRange::of(kFirst, Pages{kPages}), shim::kFirstObjectSection, 1, Kind::mapped});
  for (std::uint64_t page = 0; page < kPages; ++page)
    tell(Kind::evicted, page, page % 4 == 0 ? 1 : 0);
  for (const std::uint64_t page : accesses) {
    now += kAccessNanoseconds;
    if (now % 4'000'000 == 0) {
      for (const ProcessPage probe : recorder.probes(now)) evict((probe.page - kFirst).count);
    }
    if (local[page]) continue;
    local[page] = true;
    tell(Kind::fetched, page, 1);
    arrivals.push_back(page);
    if (arrivals.size() <= room) continue;
    evict(arrivals.front());
    arrivals.pop_front();
  }
  tuning::Profile profile{.budget = Pages{room}};
  recorder.finish(
      now, [](std::size_t) { return tuning::Object{.context = 1}; }, profile);
  return profile;
}

double lru_misses(const std::vector<std::uint64_t>& accesses, std::size_t room) {
  std::list<std::uint64_t> order;
  std::vector<std::list<std::uint64_t>::iterator> places(kPages, order.end());
  double misses = 0;
  for (const std::uint64_t page : accesses) {
    if (places[page] == order.end()) {
      ++misses;
    } else {
      order.erase(places[page]);
    }
    places[page] = order.insert(order.end(), page);
    if (order.size() <= room) continue;
    places[order.front()] = order.end();
    order.pop_front();
  }
  return misses;
}

template <typename Next>
std::vector<std::uint64_t> accesses_by(Next next) {
  std::vector<std::uint64_t> accesses(150'000);
  for (std::size_t step = 0; step < accesses.size(); ++step) accesses[step] = next(step) % kPages;
  return accesses;
}

TEST_CASE("sampled reuse predicts the misses of an exact LRU cache") {
  std::mt19937_64 random(1);
  const Pattern pattern = GENERATE(Pattern::uniform, Pattern::skewed, Pattern::sequential);
  const auto accesses = accesses_by([&](std::size_t step) -> std::uint64_t {
    if (pattern == Pattern::sequential) return step / 4;
    return pattern == Pattern::skewed && step % 10 != 0 ? random() % (kPages / 8) * 8 : random();
  });
  const tuning::Profile profile = record(accesses, kPages / 4);
  REQUIRE(profile.objects.size() == 1);
  CHECK(profile.objects[0].size == kPages);
  if (pattern != Pattern::skewed) CHECK(std::abs(profile.objects[0].written - 0.25) < 0.05);
  CHECK(profile.pattern(0) == pattern);
  for (const std::size_t room : {kPages / 4, kPages / 2, kPages * 3 / 4}) {
    const double ratio = profile.misses(0, static_cast<double>(room)) / lru_misses(accesses, room);
    CAPTURE(name_of(pattern), room, ratio);
    CHECK((ratio > 0.6 && ratio < 1.6));
  }
}

TEST_CASE("a stride is found in either direction") {
  const std::int64_t stride = GENERATE(7, -7, -1);
  const auto accesses = accesses_by([&](std::size_t step) { return step / 4 * stride; });
  CHECK(record(accesses, kPages / 4).objects.at(0).stride == stride);
}

TEST_CASE("a scan is in use while it pauses, and its neighbour is not for being prefetched") {
  constexpr std::int64_t kMillisecond = 1'000'000;
  const auto pages = [](std::uint64_t object, std::uint64_t first, std::uint64_t count) {
    return PageRange::of(kFirst + Pages{object * kPages + first}, Pages{count});
  };
  Recorder recorder(0);
  for (std::uint64_t object = 0; object < 3; ++object) {
    recorder.add(
        {0, pages(object, 0, kPages), shim::kFirstObjectSection + object, 1, Kind::mapped});
  }
  for (std::int64_t step = 0; step < 800; ++step) {
    const std::int64_t now = step * kMillisecond;
    recorder.add({now, pages(0, step * 613 % kPages, 1), 100, 1, Kind::fetched});
    if (step % 100 == 0 || step == 799) {
      recorder.add({now, pages(1, (step + 1) / 100 * 128, 128), 1, 1, Kind::prefetched});
    }
    if (step == 400) recorder.add({now, pages(2, 0, 128), 0, 1, Kind::prefetched});
  }
  tuning::Profile profile{.budget = Pages{kPages}};
  recorder.finish(
      800 * kMillisecond, [](std::size_t index) { return tuning::Object{index + 1}; }, profile);
  REQUIRE(profile.stretches.size() == 1);
  REQUIRE(profile.stretches[0].uses.size() == 3);
  for (const tuning::Use& use : profile.stretches[0].uses) {
    CHECK(use.active == (profile.objects[use.object].context != 3));
  }
}

TEST_CASE("an object is born at its first fault, or at the attach if it held data by then") {
  constexpr std::int64_t kSecond = 1'000'000'000;
  const PageRange early = PageRange::of(kFirst, Pages{8});
  const PageRange late = PageRange::of(early.end, Pages{8});
  Recorder recorder(0);
  recorder.add({kSecond, early, shim::kFirstObjectSection, 1, Kind::mapped});
  recorder.add({kSecond, late, shim::kFirstObjectSection + 1, 1, Kind::mapped});
  recorder.add({2 * kSecond, late, 1, 1, Kind::zero_filled});
  recorder.add({3 * kSecond, early, 8, 1, Kind::evicted});
  recorder.add({4 * kSecond, early, 1, 1, Kind::fetched});
  recorder.add({4 * kSecond, late, shim::kFirstObjectSection + 1, 1, Kind::mapped});
  tuning::Profile profile{.budget = Pages{8}};
  recorder.finish(
      5 * kSecond, [](std::size_t index) { return tuning::Object{index + 1}; }, profile);
  REQUIRE(profile.objects.size() == 2);
  for (const tuning::Object& object : profile.objects) {
    CHECK(object.born == (object.context == 1 ? 1 : 2));
  }
}

TEST_CASE("a page belongs to the object that was last mapped there") {
  std::mt19937_64 random(GENERATE(1, 2, 3));
  PageMap map;
  std::vector<std::size_t> owners(kPages);
  for (int step = 0; step < 300; ++step) {
    const std::uint64_t first = random() % kPages;
    const std::uint64_t end = first + random() % (kPages - first) / 4;
    const std::size_t object = random() % 5;
    map.assign({PageNumber{first}, PageNumber{end}}, object);
    std::fill(&owners[first], &owners[end], object);
  }
  std::vector<std::size_t> found;
  map.for_each_part({PageNumber{}, PageNumber{kPages}}, [&](PageRange part, std::size_t object) {
    found.insert(found.end(), part.size().count, object);
  });
  CHECK(found == owners);
}

TEST_CASE("a function is named without its parameters and template arguments") {
  CHECK(function_name("load.constprop.0") == "load");
  CHECK(function_name("_ZNK4shop5Graph4loadEv") == "shop::Graph::load");
  CHECK(function_name("_ZN12_GLOBAL__N_14growIiEEvT_") == "grow");
  CHECK(function_name("_ZNSt6vectorImSaImEE17_M_default_appendEm") ==
        "std::vector::_M_default_append");
}

}  // namespace
}  // namespace far::cli
