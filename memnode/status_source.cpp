#include "memnode/status_source.h"

namespace far::memnode {
namespace {

constexpr const char* kStuck = "the thread that serves pages does not answer";

void add_traffic(Metrics& metrics, const char* transport,
                 const transport::Server::Traffic& traffic) {
  const Metrics::Labels labels{{"transport", transport}};
  metrics.add({"far_memnode_read_bytes_total", "Pages sent to hosts; RDMA passes unseen"}, labels,
              traffic.read);
  metrics.add({"far_memnode_written_bytes_total", "Pages taken from hosts; RDMA passes unseen"},
              labels, traffic.written);
  metrics.add({"far_memnode_refusals_total", "Data connections and requests that were refused"},
              labels, traffic.refused);
}

}  // namespace

std::optional<LeaseTable::Figures> NodeStatusSource::figures() {
  const auto answer = query_.ask(
      [this] { return std::async(std::launch::async, [this] { return leases_.figures(); }); });
  if (answer.wait_for(decltype(query_)::kTimeout) != std::future_status::ready) return {};
  return answer.get();
}

void NodeStatusSource::collect(Metrics& metrics) {
  const std::optional<LeaseTable::Figures> now = figures();
  metrics.add({"far_memnode_info", "The node's version and zone"},
              {{"version", FAR_VERSION}, {"zone", zone_}}, 1);
  metrics.add({"far_memnode_healthy", "Whether the node's data servers answer"}, {}, now ? 1 : 0);
  if (!now) return;
  metrics.add({"far_memnode_draining", "Whether the node is asking its hosts to leave"}, {},
              now->state.draining ? 1 : 0);
  metrics.add({"far_memnode_capacity_bytes", "The most that the node lends"}, {},
              now->state.capacity);
  metrics.add({"far_memnode_leased_bytes", "Memory that hosts have leased"}, {}, now->state.leased);
  metrics.add({"far_memnode_region_bytes", "The part of that which shared regions take"}, {},
              now->state.allotted);
  for (const auto& [host, leased] : now->leased_by_host) {
    metrics.add({"far_memnode_host_leased_bytes", "Memory that one host has leased"},
                {{"host", host}}, leased);
  }
  metrics.add({"far_memnode_leases", "Slabs that hosts have leased"}, {}, now->slabs);
  metrics.add({"far_memnode_sessions", "Sessions; a host has one for each worker"}, {},
              now->sessions);
  metrics.add({"far_memnode_expired_sessions_total", "Sessions ended because the host was silent"},
              {}, now->expired_sessions);
  metrics.add({"far_memnode_refused_leases_total", "Slabs refused for lack of room"}, {},
              now->refused_leases);
  metrics.add({"far_memnode_offload_runs_total", "Parts of hosts' loops that were sent here"}, {},
              offloader_.runs());
  metrics.add({"far_memnode_offload_failures_total", "Those that gave no result"}, {},
              offloader_.failures());
  add_traffic(metrics, "tcp", now->tcp);
  if (now->rdma) add_traffic(metrics, "rdma", *now->rdma);
}

std::optional<std::string> NodeStatusSource::why_unhealthy() {
  if (!figures()) return kStuck;
  return {};
}

std::optional<std::string> NodeStatusSource::why_unready() {
  const std::optional<LeaseTable::Figures> now = figures();
  if (!now) return kStuck;
  if (now->state.draining) return "draining";
  return {};
}

}  // namespace far::memnode
