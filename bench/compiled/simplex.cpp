// LEMON's network simplex, on a random minimum-cost flow problem. A step solves it from the start.
#define LEMON_ONLY_TEMPLATES
#include <lemon/network_simplex.h>
#include <lemon/smart_graph.h>

#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

using Graph = lemon::SmartDigraph;
using Simplex = lemon::NetworkSimplex<Graph, std::int64_t>;

constexpr std::int64_t kMostCost = 10000;
constexpr std::int64_t kMostCapacity = 1000;
constexpr std::int64_t kSupply = 1000;

/// As in NETGEN's problems, the square root of the nodes are sources, and as many are sinks.
struct Problem {
  Problem(int nodes, int arcs) {
    graph.reserveNode(nodes);
    graph.reserveArc(arcs);
    for (int i = 0; i < nodes; ++i) supply[graph.addNode()] = 0;
    const int sources = static_cast<int>(std::sqrt(nodes));
    for (int i = 0; i < sources; ++i) {
      supply[Graph::nodeFromId(i)] += kSupply;
      supply[Graph::nodeFromId(nodes - 1 - i)] -= kSupply;
    }
    Random random(1);
    const auto below = [&](std::int64_t limit) { return static_cast<int>(random.below(limit)); };
    for (int from = 0; from < nodes; ++from) {
      // A costly ring makes every problem feasible.
      add_arc(from, (from + 1) % nodes, kMostCost, sources * kSupply);
      for (int i = 1; i < arcs / nodes; ++i) {
        const int to = below(nodes);
        const int price = 1 + below(kMostCost);
        add_arc(from, to, price, 1 + below(kMostCapacity));
      }
    }
  }

  void add_arc(int from, int to, std::int64_t price, std::int64_t most) {
    const Graph::Arc arc = graph.addArc(Graph::nodeFromId(from), Graph::nodeFromId(to));
    cost[arc] = price;
    capacity[arc] = most;
  }

  Graph graph;
  Graph::NodeMap<std::int64_t> supply{graph};
  Graph::ArcMap<std::int64_t> cost{graph};
  Graph::ArcMap<std::int64_t> capacity{graph};
};

}  // namespace

int main(int argc, char** argv) {
  const auto [nodes, arcs] = parse_sizes(argc, argv, "usage: simplex NODES ARCS");
  const Problem problem(static_cast<int>(nodes), static_cast<int>(arcs));
  Simplex simplex(problem.graph);
  simplex.costMap(problem.cost).upperMap(problem.capacity).supplyMap(problem.supply);

  const auto run = [&](std::size_t times) {
    for (; times > 0; --times) {
      if (simplex.run() != Simplex::OPTIMAL) fail("the problem has no optimal flow");
    }
  };
  const auto digest = [&] {
    std::uint64_t sum = 0;
    for (Graph::ArcIt arc(problem.graph); arc != lemon::INVALID; ++arc) {
      sum += mix(mix(Graph::id(arc)) + simplex.flow(arc));
    }
    return sum;
  };
  // The spanning tree takes six indexes, a direction and a potential for each node.
  serve(run, digest, {{"random_bytes", nodes * (6 * sizeof(int) + 1 + sizeof(std::int64_t))}});
}
