// Boost's breadth-first search, with its marks among each vertex's properties. A step is a search.
#include <boost/graph/breadth_first_search.hpp>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <span>
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

struct Person {
  boost::default_color_type color;
  std::uint32_t distance;
  std::uint32_t parent;
  char name[116];
};

using Graph = boost::compressed_sparse_row_graph<boost::directedS, Person, boost::no_property,
                                                 boost::no_property, std::uint32_t, std::uint32_t>;

Graph random_graph(std::size_t vertices, std::size_t degree) {
  Random random(1);
  std::vector<std::pair<std::uint32_t, std::uint32_t>> contacts;
  for (std::size_t from = 0; from < vertices; ++from) {
    for (auto left = 1 + random.below(2 * degree - 1); left > 0; --left) {
      contacts.emplace_back(from, random.below(vertices));
    }
  }
  Graph graph(boost::edges_are_sorted, contacts.begin(), contacts.end(), vertices);
  for (std::size_t person = 0; person < vertices; ++person) {
    for (char& letter : graph[person].name) letter = static_cast<char>('a' + random.below(26));
  }
  return graph;
}

void search(Graph& graph, std::uint32_t start) {
  graph[start].distance = 0;
  graph[start].parent = start;
  const auto recorder = boost::make_bfs_visitor(
      std::pair(boost::record_distances(get(&Person::distance, graph), boost::on_tree_edge()),
                boost::record_predecessors(get(&Person::parent, graph), boost::on_tree_edge())));
  boost::breadth_first_search(graph, start,
                              boost::visitor(recorder).color_map(get(&Person::color, graph)));
}

}  // namespace

int main(int argc, char** argv) {
  const auto [vertices, degree] = parse_sizes(argc, argv, "usage: bfs VERTICES MEAN_DEGREE");
  Graph graph = random_graph(vertices, degree);

  Random starts(2);
  const auto run = [&](std::size_t searches) {
    for (; searches > 0; --searches) search(graph, starts.below(num_vertices(graph)));
  };
  serve(run, [&] { return digest_of(std::span(&graph[0], num_vertices(graph))); },
        {{"random_bytes", vertices * sizeof(Person)}});
}
