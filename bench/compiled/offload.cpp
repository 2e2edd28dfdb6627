// Functions for offload, on one large array. A step is a call of the one that the second argument
// names: 1 is a sum, 2 a filter that keeps 1%, 3 a walk of a list, and 4 a sum that computes much.
#include <numeric>
#include <vector>

#include "../../preload/include/far.h"
#include "program.h"

using namespace far::bench;

namespace {

struct Node {
  const Node* next;
  std::uint64_t value;
  std::uint64_t rest[254];
};

FAR_OFFLOAD std::uint64_t sum(const std::vector<std::uint64_t>& all) {
  return std::accumulate(all.begin(), all.end(), std::uint64_t{0});
}

FAR_OFFLOAD std::size_t filter(const std::uint64_t* all, std::size_t count, std::uint64_t* out) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (all[i] < UINT64_MAX / 100) out[kept++] = all[i];
  }
  return kept;
}

FAR_OFFLOAD std::uint64_t walk(const Node* node) {
  std::uint64_t hash = 0;
  for (; node != nullptr; node = node->next) hash = hash * 31 + node->value;
  return hash;
}

FAR_OFFLOAD std::uint64_t grind(const std::vector<std::uint64_t>& all) {
  std::uint64_t total = 0;
  for (std::uint64_t value : all) {
#pragma GCC unroll 16
    for (int round = 0; round < 16; ++round) value = mix(value);
    total += value;
  }
  return total;
}

/// In a random order, but written in the order of their addresses.
const Node* link(std::vector<std::uint64_t>& all, Random& random) {
  auto* nodes = reinterpret_cast<Node*>(all.data());
  std::vector<std::uint32_t> next(all.size() * sizeof all[0] / sizeof(Node));
  std::iota(next.begin(), next.end(), 0);
  for (std::size_t i = next.size() - 1; i > 0; --i) std::swap(next[i], next[random.below(i)]);
  for (std::size_t i = 0; i < next.size(); ++i)
    nodes[i].next = next[i] == 0 ? nullptr : &nodes[next[i]];
  return nodes;
}

}  // namespace

int main(int argc, char** argv) {
  const auto sizes = parse_sizes(argc, argv, "usage: offload MEBIBYTES FUNCTION");
  const std::size_t function = sizes.second;
  Random random(1);
  std::vector<std::uint64_t> all;
  all.reserve(sizes.first << 17U);
  while (all.size() < all.capacity()) all.push_back(random.next());
  const Node* list = function == 3 ? link(all, random) : nullptr;
  std::vector<std::uint64_t> kept(function == 2 ? all.size() / 90 : 0);
  std::uint64_t result = 0;
  const auto run = [&](std::size_t steps) {
    while (steps-- > 0) {
      // So that no call is taken for a repeat of the last.
      asm volatile("" : : "r"(all.data()) : "memory");
      result = mix(result) + (function == 1   ? sum(all)
                              : function == 2 ? filter(all.data(), all.size(), kept.data())
                              : function == 3 ? walk(list)
                                              : grind(all));
    }
  };
  serve(run, [&] { return result ^ digest_of(kept); }, {});
}
