#include "cli/tune/miss_ranking.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include "base/files.h"
#include "tests/support/catch.h"

namespace shop {
[[gnu::noipa]] int find_order(int number) { return number * number + 3; }
[[gnu::noipa]] int find_user(int number) { return number * number + 5; }
template <typename Key>
[[gnu::noipa]] Key find_item(Key key) {
  return key * key + 7;
}
}  // namespace shop

namespace far::cli {
namespace {

using Kind = shim::TraceEvent::Kind;
using Rows = std::vector<std::string>;

constexpr std::uint64_t kOwnEvictor = 100;
constexpr std::uint64_t kOtherEvictor = 200;

/// A trace of processes whose maps are this one's, or else are `other_maps`.
struct TracedJob {
  void tell(Kind kind, std::uint64_t value, std::uint32_t process, std::uint64_t evictor) {
    ranking.add({.nanoseconds = ++now,
                 .value = value,
                 .process = process,
                 .kind = kind,
                 .evictor_thread = evictor});
  }
  void miss(std::uint64_t address, std::uint32_t process = 1, std::uint64_t evictor = kOwnEvictor) {
    tell(Kind::missed_at, address, process, evictor);
  }
  Rows rows() const {
    Rows all;
    for (const tuning::Function& function : ranking.functions()) {
      all.push_back(fmt::format("{} {}", function.misses, function.place.label()));
    }
    return all;
  }

  std::int64_t now = 0;
  bool has_ended = false;
  std::string other_maps;
  MissRanking ranking{[this](std::uint64_t evictor) {
    if (has_ended) return std::string();
    return evictor == kOwnEvictor ? read_start("/proc/self/maps", mib(16)) : other_maps;
  }};
};

template <typename Code>
std::uint64_t address(Code* code) {
  return reinterpret_cast<std::uint64_t>(code);
}

TEST_CASE("the function that misses most comes first, though its process has ended") {
  TracedJob job;
  job.tell(Kind::mapped, 0, 1, kOwnEvictor);
  job.has_ended = true;
  job.now += 1'000'000'000;
  job.miss(address(shop::find_order));
  for (int step = 0; step < 3; ++step) job.miss(address(shop::find_user) + step);
  CHECK(job.rows() == Rows{"3 shop::find_user", "1 shop::find_order"});
  CHECK(job.ranking.functions().front().place.module == "tuning_test");
  CHECK(job.ranking.functions().front().share == 0.75);
}

TEST_CASE("a template's instances are one function, which keeps each one's symbol") {
  TracedJob job;
  job.miss(address(&shop::find_item<int>));
  job.miss(address(&shop::find_item<int>) + 1);
  job.miss(address(&shop::find_item<long>));
  CHECK(job.rows() == Rows{"3 shop::find_item"});
  CHECK(job.ranking.functions().front().symbols ==
        Rows{"_ZN4shop9find_itemIiEET_S1_", "_ZN4shop9find_itemIlEET_S1_"});
}

TEST_CASE("a library that is loaded after the first miss is named") {
  TracedJob job;
  job.miss(address(shop::find_user));
  void* plugin = ::dlopen(PLUGIN_PATH, RTLD_NOW);
  REQUIRE(plugin != nullptr);
  job.miss(address(::dlsym(plugin, "plugin_lookups")));
  ::dlclose(plugin);
  CHECK(job.rows() == Rows{"1 plugin_lookups", "1 shop::find_user"});
  CHECK(job.ranking.functions().front().place.module == "libmissers_plugin.so");
}

TEST_CASE("a forked child has its parent's code, and a later process with its id does not") {
  TracedJob job;
  job.tell(Kind::forked, 2, 1, kOwnEvictor);
  job.miss(address(shop::find_user), 2, 0);
  job.miss(address(shop::find_user), 2, kOtherEvictor);
  job.miss(address(shop::find_user), 2, kOtherEvictor + 1);
  CHECK(job.rows() == Rows{"2 shop::find_user", "1 unknown code"});
}

TEST_CASE("code with no symbol is named by its module and offset, or as generated") {
  TracedJob job;
  job.other_maps =
      "1000-3000 r-xp 00004000 08:01 7      /no such/lib a.so (deleted)\n"
      "3000-4000 rwxp 00000000 00:00 0 \n"
      "4000-5000 r-xs 00000000 00:01 9      /memfd:jit (deleted)\n"
      "5000-6000 rw-p 00000000 00:00 0      [heap]\n";
  for (const std::uint64_t at : {0x2010, 0x2010, 0x3000, 0x3fff, 0x4000, 0x5000}) {
    job.miss(at, 1, kOtherEvictor);
  }
  CHECK(job.rows() == Rows{"3 generated code", "2 lib a.so+0x5010", "1 unknown code"});
}

TEST_CASE("a library that takes the place of another is noticed") {
  TracedJob job;
  for (const char* name : {"first", "second"}) {
    job.other_maps = fmt::format("1000-2000 r-xp 00000000 08:01 7 /absent/{}\n", name);
    job.now += 1'000'000'000;
    job.miss(0x1008, 1, kOtherEvictor);
  }
  CHECK(job.rows() == Rows{"1 first+0x8", "1 second+0x8"});
}

TEST_CASE("a thread that is no evictor lends its maps to no profile") {
  CHECK(maps_of_evictor(::gettid()).empty());
  CHECK(maps_of_evictor(UINT32_MAX).empty());
}

}  // namespace
}  // namespace far::cli
