// PageRank, breadth-first search and Dijkstra's algorithm, on two kinds of Boost graph.
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/breadth_first_search.hpp>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/dijkstra_shortest_paths_no_color_map.hpp>
#include <boost/graph/page_rank.hpp>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

extern "C" {
void send_away(const void* start, std::size_t size);
void report(const char* name, std::uint64_t result, const void* start, std::size_t size);
std::uint64_t mix(std::uint64_t value);
}

struct Road {
  std::uint32_t length;
};

// Most vertices have no edges, which makes the arrays large and the run short.
constexpr std::size_t kVertices = 100'000;
constexpr std::size_t kSpacing = 100;
constexpr std::size_t kDegree = 3;

template <typename Value, typename Graph, typename Algorithm>
void check(const std::string& name, const Graph& graph, Algorithm algorithm) {
  std::vector<Value> values(kVertices, 1);
  send_away(values.data(), kVertices * sizeof(Value));
  algorithm(boost::make_iterator_property_map(values.begin(), get(boost::vertex_index, graph)));
  report(name.c_str(), num_edges(graph), values.data(), kVertices * sizeof(Value));
}

template <typename Graph>
void check_all(const std::string& kind, const Graph& graph) {
  check<double>(kind + "_page_rank", graph, [&](auto ranks) {
    boost::graph::page_rank(graph, ranks, boost::graph::n_iterations(2));
  });
  check<std::size_t>(kind + "_bfs", graph, [&](auto depths) {
    const auto recorder = boost::record_distances(depths, boost::on_tree_edge());
    boost::breadth_first_search(graph, 0, boost::visitor(boost::make_bfs_visitor(recorder)));
  });
  check<std::uint64_t>(kind + "_dijkstra", graph, [&](auto distances) {
    boost::dijkstra_shortest_paths_no_color_map(
        graph, 0, boost::distance_map(distances).weight_map(get(&Road::length, graph)));
  });
}

int main() {
  std::vector<std::pair<std::size_t, std::size_t>> ends;
  std::vector<Road> roads;
  for (std::size_t edge = 0; edge < kVertices / kSpacing * kDegree; ++edge) {
    ends.emplace_back(edge / kDegree * kSpacing, mix(edge) % kVertices / kSpacing * kSpacing);
    roads.push_back({static_cast<std::uint32_t>(mix(~edge) % 100)});
  }
  using Rows = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, Road>;
  using Lists =
      boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Road>;
  check_all("csr", Rows(boost::edges_are_unsorted_multi_pass, ends.begin(), ends.end(),
                        roads.begin(), kVertices));
  check_all("adjacency_list", Lists(ends.begin(), ends.end(), roads.begin(), kVertices));
}
