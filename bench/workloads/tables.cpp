// Lookups in three kinds of hash table. Entry `id` has the value mix(id), and every key is found.

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <unordered_map>

#include "bench/kit/random.h"
#include "bench/workloads/lookups.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;
constexpr std::uint64_t kGoldenInverse = 0xf1de83e19937733d;
static_assert(kGolden * kGoldenInverse == 1);

/// Open addressing, with a multiplicative hash and linear probing. The key 0 marks a free slot.
class ProbedTable {
 public:
  struct Slot {
    std::uint64_t key = 0;
    std::uint64_t value = 0;
  };

  /// `slots` is a power of two.
  explicit ProbedTable(std::uint64_t slots) : slots_(slots), shift_(64 - std::countr_zero(slots)) {}

  /// The key's slot, or the free one where it belongs.
  Slot& probe(std::uint64_t key) {
    std::size_t at = key * kGolden >> shift_;
    while (slots_[at].key != key && slots_[at].key != 0) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

 private:
  std::vector<Slot> slots_;
  int shift_;
};

/// Calls `insert` for each id below `count`, in the order of their places in the table.
template <typename Place, typename Insert>
void insert_in_order(std::uint64_t count, Place place, Insert insert) {
  std::vector<std::uint64_t> order(count);
  for (std::uint64_t id = 0; id < count; ++id) order[id] = place(id) << 32U | id;
  std::ranges::sort(order);
  for (const std::uint64_t each : order) insert(each & UINT32_MAX);
}

template <typename KeyOf, typename Find>
void time_lookups(const Options& options, std::uint64_t count, KeyOf key_of, Find find) {
  time_loops(options, [&](std::uint64_t accesses) {
    std::vector<decltype(key_of(0))> keys;
    std::uint64_t expected = 0;
    for (const std::uint32_t id : random_indexes(accesses, count)) {
      keys.push_back(key_of(id));
      expected += mix(id);
    }
    auto run = [find, keys = std::move(keys)] {
      std::uint64_t sum = 0;
      for (const auto& key : keys) sum += find(key);
      return sum;
    };
    return Loop{std::move(run), expected};
  });
}

}  // namespace

void hash_probes(const Options& options) {
  const std::uint64_t slots = std::bit_floor(options.size.count / sizeof(ProbedTable::Slot));
  const std::uint64_t count = slots / 2;
  // Hashes rise with the id, and stray enough to collide as random ones would.
  const auto key_of = [gap = UINT64_MAX / count](std::uint64_t id) {
    return (id * gap + mix(id + 1) % (256 * gap)) * kGoldenInverse;
  };
  ProbedTable table(slots);
  for (std::uint64_t id = 0; id < count; ++id) table.probe(key_of(id)) = {key_of(id), mix(id)};
  time_lookups(options, count, key_of, [&](std::uint64_t key) { return table.probe(key).value; });
}

void chained_table(const Options& options) {
  // A bucket, a node, and a key of 80 characters, as malloc rounds them.
  const std::uint64_t count = options.size.count / (8 + 64 + 96);
  const auto key_of = [](std::uint64_t id) {
    return fmt::format("https://example.org/catalogue/items/{:016x}/revisions/{:017}", mix(id), id);
  };
  std::unordered_map<std::string, std::uint64_t> table;
  table.reserve(count);
  insert_in_order(
      count, [&](std::uint64_t id) { return table.bucket(key_of(id)); },
      [&](std::uint64_t id) { table.emplace(key_of(id), mix(id)); });
  time_lookups(options, count, key_of, [&](const std::string& key) { return table.at(key); });
}

void vectorised_table(const Options& options) {
  using Table = absl::flat_hash_map<std::uint64_t, std::array<std::uint64_t, 3>>;
  const std::uint64_t count =
      std::bit_floor(options.size.count / sizeof(Table::value_type)) / 4 * 3;
  const auto key_of = [](std::uint64_t id) { return mix(~id); };
  Table table;
  table.reserve(count);
  // Abseil keeps the low 7 bits of a hash as a tag, and places by the rest.
  insert_in_order(
      count,
      [&](std::uint64_t id) { return table.hash_function()(key_of(id)) >> 7U & table.capacity(); },
      [&](std::uint64_t id) { table[key_of(id)][0] = mix(id); });
  time_lookups(options, count, key_of, [&](std::uint64_t key) { return table.at(key)[0]; });
}

}  // namespace far::bench
