#include "proto/presence_table.h"

#include <map>
#include <memory>
#include <random>

#include "tests/support/catch.h"

namespace far::runahead {
namespace {

using Presence = PresenceTable::Presence;
using Chunk = std::array<Presence, kChunkPages.count>;

TEST_CASE("a presence table agrees with a plain model, but for chunks that others have displaced") {
  // Those of the first two are neighbours. The rest are so far apart that they may share places.
  constexpr std::array<std::uint64_t, 6> kChunks{0, 1, 7, 7 + (1U << 20U), 1U << 25U, 1ULL << 54U};
  const auto may_displace = [](std::uint64_t one, std::uint64_t other) {
    return (one - other) % 1024 == 0;
  };
  std::mt19937_64 random(GENERATE(1, 2, 3));
  const auto any_presence = [&] { return static_cast<Presence>(1 + random() % 3); };
  const auto table = std::make_unique<PresenceTable>();
  std::map<std::uint64_t, Chunk> model;
  std::map<std::uint64_t, bool> may_be_displaced;

  for (int step = 0; step < 500; ++step) {
    const std::uint64_t number = kChunks.at(random() % kChunks.size());
    const std::size_t index = random() % kChunkPages.count;
    const PageNumber page{number * kChunkPages.count + index};
    const std::uint64_t action = random() % 8;
    if (action < 3) {
      for (const std::uint64_t other : kChunks)
        may_be_displaced[other] |= may_displace(number, other);
      may_be_displaced[number] = false;
    }
    if (action == 0) {
      model.erase(number);
      table->forget(page);
    } else if (action < 3) {
      Chunk& chunk = model[number];
      std::ranges::generate(chunk, any_presence);
      table->describe(page, [&](std::size_t each) { return chunk.at(each); });
    } else {
      const std::size_t room = kChunkPages.count - index;
      const Pages size{1 + random() % (action < 6 ? std::min<std::size_t>(room, 9) : room)};
      const Presence presence = any_presence();
      if (model.contains(number)) std::fill_n(&model[number][index], size.count, presence);
      table->update(PageRange::of(page, size), presence);
    }

    for (const std::uint64_t each : kChunks) {
      Chunk found;
      for (std::size_t at = 0; at < found.size(); ++at)
        found[at] = table->find(PageNumber{each * kChunkPages.count + at});
      const bool is_right = found == (model.contains(each) ? model[each] : Chunk{});
      if (!is_right && !(may_be_displaced[each] && found == Chunk{}))
        FAIL("chunk " << each << " is wrong after step " << step);
    }
  }
  SUCCEED();
}

}  // namespace
}  // namespace far::runahead
