// A scan of edges that updates both end nodes. A step is an edge.
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

struct Node {
  std::uint64_t id;
  std::uint32_t out_degree;
  std::uint32_t in_degree;
  double sent;
  double received;
  double features[12];
};
static_assert(sizeof(Node) == 128);

struct Edge {
  std::uint32_t from;
  std::uint32_t to;
  float weight;
};

void scan(const std::vector<Edge>& edges, std::size_t first, std::size_t end,
          std::vector<Node>& nodes) {
  for (std::size_t i = first; i < end; ++i) {
    const Edge& edge = edges[i];
    Node& from = nodes[edge.from];
    Node& to = nodes[edge.to];
    from.out_degree++;
    from.sent += edge.weight;
    to.in_degree++;
    to.received += edge.weight;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto [node_count, edge_count] = parse_sizes(argc, argv, "usage: edges NODES EDGES");
  Random random(1);
  std::vector<Node> nodes;
  nodes.reserve(node_count);
  for (std::size_t i = 0; i < node_count; ++i) {
    Node node{i, 0, 0, 0, 0, {}};
    for (double& feature : node.features) feature = random.fraction();
    nodes.push_back(node);
  }
  std::vector<Edge> edges;
  edges.reserve(edge_count);
  for (std::size_t i = 0; i < edge_count; ++i) {
    edges.push_back({static_cast<std::uint32_t>(random.below(node_count)),
                     static_cast<std::uint32_t>(random.below(node_count)),
                     static_cast<float>(random.fraction())});
  }

  Cursor cursor(edge_count);
  const auto visit = [&](std::size_t first, std::size_t end) { scan(edges, first, end, nodes); };
  serve([&](std::size_t steps) { cursor.advance(steps, visit); }, [&] { return digest_of(nodes); },
        {{"random_bytes", node_count * sizeof(Node)}});
}
