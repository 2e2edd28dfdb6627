// Boost's PageRank, with the ranks among each vertex's properties. A step is an iteration.
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/page_rank.hpp>
#include <span>
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

struct Page {
  double rank;
  double next_rank;
  char url[112];
};

using Graph = boost::compressed_sparse_row_graph<boost::directedS, Page, boost::no_property,
                                                 boost::no_property, std::uint32_t, std::uint32_t>;

Graph random_graph(std::size_t vertices, std::size_t degree) {
  Random random(1);
  std::vector<std::pair<std::uint32_t, std::uint32_t>> links;
  for (std::size_t from = 0; from < vertices; ++from) {
    for (auto left = 1 + random.below(2 * degree - 1); left > 0; --left) {
      links.emplace_back(from, random.below(vertices));
    }
  }
  Graph graph(boost::edges_are_sorted, links.begin(), links.end(), vertices);
  for (std::size_t page = 0; page < vertices; ++page) {
    for (char& letter : graph[page].url) letter = static_cast<char>('a' + random.below(26));
  }
  return graph;
}

}  // namespace

int main(int argc, char** argv) {
  const auto [vertices, degree] = parse_sizes(argc, argv, "usage: pagerank VERTICES MEAN_DEGREE");
  Graph graph = random_graph(vertices, degree);

  const auto run = [&](std::size_t iterations) {
    boost::graph::page_rank(graph, get(&Page::rank, graph), boost::graph::n_iterations(iterations),
                            0.85, num_vertices(graph), get(&Page::next_rank, graph));
  };
  serve(run, [&] { return digest_of(std::span(&graph[0], num_vertices(graph))); },
        {{"random_bytes", vertices * sizeof(Page)}});
}
