#include "transport/rdma/verbs.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace far::transport::rdma {
namespace {

// Seven retries would mean for ever. With these, a dead path fails a request in about 0.5 s.
constexpr std::uint8_t kRetries = 6;
constexpr std::uint8_t kAckTimeoutExponent = 14;

/// Empty for InfiniBand and RoCE.
std::string why_unfit(ibv_device* device) {
  if (device->transport_type == IBV_TRANSPORT_IB) return {};
  const char* name = ibv_get_device_name(device);
  if (device->transport_type == IBV_TRANSPORT_IWARP) {
    return fmt::format("{} is iWARP, which may report a write as done before the node has it",
                       name);
  }
  return fmt::format("{} has no reliable queue pairs", name);
}

void stop_blocking(int descriptor) {
  require(Status::of_call(::fcntl(descriptor, F_SETFL, O_NONBLOCK)), "set up an RDMA channel");
}

std::string why_not_registered(Status failure) {
  rlimit limit{};
  const bool limited = ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  if (limited && (failure.code == ENOMEM || failure.code == EPERM)) {
    return fmt::format(
        "the locked-memory limit is {}; set LimitMEMLOCK=infinity, or ulimit -l unlimited",
        format_size(Bytes{limit.rlim_cur}));
  }
  if (failure.code == EFAULT || failure.code == EOPNOTSUPP) {
    return "the kernel will not pin it, as for a file on a disk; use memory, or --transport tcp";
  }
  return describe(failure);
}

std::uint8_t at_most_255(int count) { return static_cast<std::uint8_t>(std::clamp(count, 1, 255)); }

}  // namespace

void destroy_connection(rdma_cm_id* id) {
  if (id->qp != nullptr) {
    rdma_disconnect(id);
    rdma_destroy_qp(id);
  }
  rdma_destroy_id(id);
}

EventChannel::EventChannel() : channel_(rdma_create_event_channel()) {
  if (!channel_) {
    throw Error(
        "cannot use RDMA: /dev/infiniband/rdma_cm: {}; load the rdma_ucm module, or use "
        "--transport tcp",
        describe(Status::from_errno()));
  }
  stop_blocking(descriptor());
}

std::optional<Event> EventChannel::next() const {
  rdma_cm_event* original = nullptr;
  if (rdma_get_cm_event(channel_.get(), &original) != 0) return {};
  const rdma_conn_param& peer = original->param.conn;
  Event event{original->id, original->event, original->status, peer.responder_resources};
  if (peer.private_data != nullptr) {
    std::memcpy(event.data.data(), peer.private_data, peer.private_data_len);
  }
  rdma_ack_cm_event(original);
  return event;
}

Result<Connection> EventChannel::make_connection(void* owner) const {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, owner, RDMA_PS_TCP) != 0) return Status::from_errno();
  return Connection(id);
}

Connection EventChannel::hold_device(rdma_cm_id* connection, void* owner) const {
  require_fit(connection->verbs);
  sockaddr_storage address = connection->route.addr.src_storage;
  // The port is at the same place for both families.
  reinterpret_cast<sockaddr_in&>(address).sin_port = 0;
  Connection holder = require(make_connection(owner), "open an RDMA device");
  if (rdma_bind_addr(holder.get(), reinterpret_cast<sockaddr*>(&address)) != 0 ||
      holder->verbs != connection->verbs) {
    throw Error("the connection's address is not one of {}", name_of(connection->verbs));
  }
  return holder;
}

std::string why_no_device() {
  std::vector<std::string> causes;
  std::error_code absent;
  // Where the kernel has no RDMA, each request for the list would have it run modprobe.
  if (std::filesystem::exists("/sys/class/infiniband", absent)) {
    int count = 0;
    const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> list(
        ibv_get_device_list(&count));
    for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
      if (causes.emplace_back(why_unfit(device)).empty()) return {};
    }
  }
  if (causes.empty()) {
    return "cannot use RDMA: no device can be opened; check that `rdma link` lists one, or use "
           "--transport tcp";
  }
  return fmt::format("cannot use RDMA: {}; far needs InfiniBand or RoCE, or --transport tcp",
                     fmt::join(causes, ", and "));
}

const char* name_of(const ibv_context* device) { return ibv_get_device_name(device->device); }

void require_fit(const ibv_context* device) {
  if (const std::string cause = why_unfit(device->device); !cause.empty()) throw Error("{}", cause);
}

Domain make_domain(ibv_context* device) {
  Domain domain(ibv_alloc_pd(device));
  if (!domain) require(Status::from_errno(), "allocate an RDMA protection domain");
  return domain;
}

CompletionChannel make_completion_channel(ibv_context* device) {
  CompletionChannel channel(ibv_create_comp_channel(device));
  if (!channel) require(Status::from_errno(), "create an RDMA completion channel");
  stop_blocking(channel->fd);
  return channel;
}

Registration register_memory(const Domain& domain, std::span<std::byte> memory, unsigned access) {
  Registration registration(ibv_reg_mr(domain.get(), memory.data(), memory.size(), access));
  if (registration) return registration;
  const std::string cause = why_not_registered(Status::from_errno());
  throw Error("cannot register {} with {}: {}", format_size(Bytes{memory.size()}),
              name_of(domain->context), cause);
}

Status add_queue_pair(rdma_cm_id* id, const Domain& domain, const CompletionQueue& completions,
                      std::uint32_t depth) {
  std::uint8_t timeout = kAckTimeoutExponent;
  if (rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) != 0) {
    return Status::from_errno();
  }
  ibv_qp_init_attr attributes{
      .send_cq = completions.get(),
      .recv_cq = completions.get(),
      .cap = {.max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  return Status::of_call(rdma_create_qp(id, domain.get(), &attributes));
}

rdma_conn_param connection_parameters(rdma_cm_id* id, std::span<const std::byte> private_data) {
  ibv_device_attr device{};
  // Should the query fail, the zeros become one read at a time.
  ibv_query_device(id->verbs, &device);
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .responder_resources = at_most_255(device.max_qp_rd_atom),
          .initiator_depth = at_most_255(device.max_qp_init_rd_atom),
          .retry_count = kRetries};
}

}  // namespace far::transport::rdma
