#include "client/metrics/node_metrics.h"

namespace far {
namespace {

void add_node(Metrics& metrics, const NodeStatus& node) {
  const Metrics::Labels labels{{"node", node.address.empty() ? node.name : node.address}};
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    metrics.add({name, help}, labels, value);
  };
  add("far_node_up", "Whether the node is connected and answers in time",
      node.health == NodeHealth::up ? 1 : 0);
  add("far_node_draining", "Whether pages are being moved off the node",
      node.drain == DrainState::moving ? 1 : 0);
  for (const char* transport : {"rdma", "tcp"}) {
    Metrics::Labels longer = labels;
    longer.emplace_back("transport", transport);
    metrics.add({"far_node_transport", "Whether pages move to and from the node this way"}, longer,
                node.transport.find(transport) != std::string::npos ? 1 : 0);
  }
  add("far_node_capacity_bytes", "The most that the node lends", node.capacity);
  add("far_node_free_bytes", "What the node has left, for all hosts", node.free);
  add("far_node_leased_bytes", "What this host leases there", node.leased);
  add("far_node_used_bytes", "The part of the leases that holds pages", node.used);
  add("far_node_read_bytes_total", "Read from the node", node.read);
  add("far_node_written_bytes_total", "Written to the node", node.written);
  add("far_node_link_failures_total", "Connections to the node that broke", node.link_failures);
  add("far_node_bad_pages_total", "Pages that came back with a wrong digest", node.bad_pages);
}

}  // namespace

void add_store_metrics(Metrics& metrics, const StoreStatus& store) {
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    metrics.add({name, help}, {}, value);
  };
  add("far_pages_short_of_replicas", "Pages with too few reachable copies, or in too few zones",
      store.short_of_replicas.count);
  add("far_pages_unreachable", "Pages with no reachable copy", store.unreachable.count);
  add("far_write_buffer_bytes", "Evicted, and not yet on every replica", store.buffered);
  add("far_failed_fetches_total", "Fetches that found no good copy", store.failed_fetches);
  add("far_failovers_total", "Read requests that a broken link failed", store.failovers);
  add("far_repaired_pages_total", "Pages read from a good copy after a bad one",
      store.repaired.count);
  add("far_copied_bytes_total", "Copied between nodes by rebuilds, drains and tiering",
      store.copied);
  for (const NodeStatus& node : store.nodes) add_node(metrics, node);
}

}  // namespace far
