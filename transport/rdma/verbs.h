#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/result.h"

/// Owners of what libibverbs and librdmacm hand out.
namespace far::transport::rdma {

template <auto Destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const {
    Destroy(object);
  }
};

/// Disconnects, and destroys the queue pair too, after which its device touches no memory for it.
void destroy_connection(rdma_cm_id* id);

using Connection = std::unique_ptr<rdma_cm_id, Destroyer<destroy_connection>>;
using Domain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using Registration = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using CompletionQueue = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using CompletionChannel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;

/// A copy of one event, already acknowledged, so that its connection may be destroyed.
struct Event {
  rdma_cm_id* id = nullptr;
  rdma_cm_event_type type{};
  int status = 0;
  /// How many reads the peer would like to have in flight.
  std::uint8_t reads_wanted = 0;
  /// The peer's private data, followed by zeros.
  std::array<std::byte, 256> data{};
};

/// Where the connection manager reports. It never blocks.
class EventChannel {
 public:
  /// Throws Error, with the cure, where there is no RDMA device.
  EventChannel();

  int descriptor() const { return channel_->fd; }
  std::optional<Event> next() const;
  Result<Connection> make_connection(void* owner) const;
  /// librdmacm closes a device that has gone once no id is on it, whatever else was made there.
  /// This is an id that keeps the device of `connection` open, and hears of its removal. Throws
  /// Error, also if far cannot use that device.
  Connection hold_device(rdma_cm_id* connection, void* owner) const;

 private:
  std::unique_ptr<rdma_event_channel, Destroyer<rdma_destroy_event_channel>> channel_;
};

/// Why this machine has no device that far can use, with the cure; empty if it has. Opens none.
std::string why_no_device();
const char* name_of(const ibv_context* device);
// These throw Error.
void require_fit(const ibv_context* device);
Domain make_domain(ibv_context* device);
CompletionChannel make_completion_channel(ibv_context* device);
Registration register_memory(const Domain& domain, std::span<std::byte> memory, unsigned access);

/// A reliable queue pair that can post `depth` reads and writes, and receives no messages.
Status add_queue_pair(rdma_cm_id* id, const Domain& domain, const CompletionQueue& completions,
                      std::uint32_t depth);
/// What both ends ask for: as many reads in flight as the device allows, and bounded retries.
rdma_conn_param connection_parameters(rdma_cm_id* id, std::span<const std::byte> private_data);

}  // namespace far::transport::rdma
