#include "transport/rdma/verbs.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace far::transport::rdma {
namespace {

// Seven retries would mean for ever. With these, a dead path fails a request in about 0.5 s.
constexpr std::uint8_t kRetries = 6;
constexpr std::uint8_t kAckTimeoutExponent = 14;

[[noreturn]] void throw_no_device() {
  throw Error(
      "cannot use RDMA: no device can be opened; check that `rdma link` lists one and that the "
      "rdma_ucm module is loaded, or use --transport tcp");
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
  if (!channel_) throw_no_device();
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

std::vector<ibv_context*> open_devices() {
  int count = 0;
  const std::unique_ptr<ibv_context*, Destroyer<rdma_free_devices>> list(rdma_get_devices(&count));
  if (!list || count == 0) throw_no_device();
  return {list.get(), list.get() + count};
}

const char* name_of(const ibv_context* device) { return ibv_get_device_name(device->device); }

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
