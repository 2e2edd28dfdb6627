// LEMON's network simplex and Dijkstra's algorithm.
#include <lemon/dijkstra.h>
#include <lemon/network_simplex.h>
#include <lemon/smart_graph.h>

#include <cstdint>
#include <vector>

extern "C" {
void send_away(const void* start, std::size_t size);
void report(const char* name, std::uint64_t result, const void* start, std::size_t size);
std::uint64_t mix(std::uint64_t value);
}

using Graph = lemon::SmartDigraph;
// Most nodes have no arcs, which makes the arrays large and the pivots few.
constexpr int kNodes = 96'000;
constexpr int kSpacing = 1000;
constexpr int kDegree = 5;

int main() {
  Graph graph;
  graph.reserveNode(kNodes);
  for (int node = 0; node < kNodes; ++node) graph.addNode();
  Graph::ArcMap<int> costs(graph);
  Graph::ArcMap<int> capacities(graph);
  for (int id = 0; id < kNodes / kSpacing * kDegree; ++id) {
    const int target = static_cast<int>(mix(id) % kNodes) / kSpacing * kSpacing;
    const Graph::Arc arc =
        graph.addArc(Graph::nodeFromId(id / kDegree * kSpacing), Graph::nodeFromId(target));
    costs[arc] = static_cast<int>(mix(~id) % 100) + 1;
    capacities[arc] = id % 7 + 4;
  }
  const Graph::Node source = Graph::nodeFromId(0);

  lemon::NetworkSimplex<Graph, int, std::int64_t> simplex(graph);
  simplex.costMap(costs).upperMap(capacities).stSupply(source, Graph::nodeFromId(kNodes / 2), 8);
  if (simplex.run() != decltype(simplex)::OPTIMAL) return 1;
  std::vector<std::int64_t> results;
  for (Graph::ArcIt arc(graph); arc != lemon::INVALID; ++arc) results.push_back(simplex.flow(arc));
  report("network_simplex", simplex.totalCost(), results.data(), results.size() * 8);

  // LEMON's own map of arcs does not compile as C++20, which the linter uses.
  using NoArcs = lemon::NullMap<Graph::Node, Graph::Arc>;
  NoArcs no_arcs;
  lemon::Dijkstra<Graph>::SetPredMap<NoArcs>::Create dijkstra(graph, costs);
  dijkstra.predMap(no_arcs).run(source);
  results.clear();
  for (Graph::NodeIt node(graph); node != lemon::INVALID; ++node) {
    if (dijkstra.reached(node)) results.push_back(dijkstra.dist(node));
  }
  report("dijkstra", results.size(), results.data(), results.size() * 8);
}
