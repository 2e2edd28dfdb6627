#include "transport/rdma/rdma_link.h"

#include <algorithm>

#include "base/error.h"
#include "transport/address.h"
#include "transport/proof.h"
#include "transport/rdma/welcome.h"

namespace far::transport::rdma {
namespace {

constexpr int kResolveTimeoutMs = 2000;

}  // namespace

RdmaLink::RdmaLink(LinkContext& host, const Endpoint& endpoint)
    : LinkBase(host.finished, endpoint), host_(host) {
  host.links.push_back(this);
  auto node = Address::parse(endpoint.host, endpoint.port);
  if (!node) {
    fail_on_bad_address();
    return;
  }
  const EventChannel* events = nullptr;
  try {
    events = &host.devices.events();
  } catch (const Error& error) {
    fail({ENODEV}, error.what());
    return;
  }
  for (Lane& lane : lanes_) {
    auto connection = events->make_connection(this);
    Status status = connection.status();
    if (status.ok()) {
      lane.connection = std::move(*connection);
      status = Status::of_call(
          rdma_resolve_addr(lane.connection.get(), nullptr, node->get(), kResolveTimeoutMs));
    }
    if (!status.ok()) {
      fail_to_connect(status);
      return;
    }
  }
}

void RdmaLink::handle(const Event& event) {
  Status status;
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      status = Status::of_call(rdma_resolve_route(event.id, kResolveTimeoutMs));
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      try {
        adopt_device(event.id);
      } catch (const Error& error) {
        return fail({ENODEV}, error.what());
      }
      status = start_connecting(event.id);
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      status = start_trial(event);
      break;
    case RDMA_CM_EVENT_REJECTED:
      if (state() != State::up) return handle_rejection(event);
      // A node that closes before the handshake's last message reaches it sends this instead.
      [[fallthrough]];
    case RDMA_CM_EVENT_DISCONNECTED:
      collect();
      return fail({ECONNRESET}, "the node closed the connection");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return fail({ENODEV}, "the RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return fail({ENETRESET}, "the RDMA device's address changed");
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
      status = {event.status < 0 ? -event.status : EHOSTUNREACH};
      break;
    default:
      break;
  }
  if (!status.ok()) fail_to_connect(status);
}

void RdmaLink::adopt_device(rdma_cm_id* id) {
  if (device_ != nullptr) {
    if (device_->context() != id->verbs) throw Error("the route to the node has changed devices");
    return;
  }
  const Device& device = host_.devices.of(id);
  // Every work request completes when a queue pair fails, signalled or not.
  completions_.reset(ibv_create_cq(id->verbs, static_cast<int>(kLanes.size() * SendQueue::kDepth),
                                   nullptr, device.channel(), 0));
  if (!completions_) require(Status::from_errno(), "create an RDMA completion queue");
  device_ = &device;
}

Status RdmaLink::start_connecting(rdma_cm_id* id) {
  const Status status = add_queue_pair(id, device_->domain(), completions_, SendQueue::kDepth);
  if (!status.ok()) return status;
  const bool demand = id == lane_for(Operation::demand_read).connection.get();
  const frames::Hello greeting = make_hello(endpoint(), Kind::rdma, demand);
  rdma_conn_param parameters = connection_parameters(id, frames::bytes_of(greeting));
  parameters.responder_resources = 0;
  return Status::of_call(rdma_connect(id, &parameters));
}

Status RdmaLink::start_trial(const Event& accepted) {
  const auto welcome = frames::load<Welcome>(accepted.data);
  const bool writes = accepted.id == lane_for(Operation::write).connection.get();
  const ibv_mr& page = device_->trial();
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(page.addr), kPageSize, page.lkey};
  ibv_send_wr request{.sg_list = &piece,
                      .num_sge = 1,
                      .opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {welcome.trial_address, static_cast<std::uint32_t>(welcome.trial_key)};
  ++trials_in_flight_;
  ibv_send_wr* rejected = nullptr;
  return {ibv_post_send(accepted.id->qp, &request, &rejected)};
}

void RdmaLink::end_trial(const ibv_wc& completion) {
  --trials_in_flight_;
  if (completion.status == IBV_WC_SUCCESS) return lane_accepted();
  fail({EIO}, fmt::format("the greeting passed and a page did not ({}); check that both ends and "
                          "the switches have the same MTU",
                          ibv_wc_status_str(completion.status)));
}

void RdmaLink::handle_rejection(const Event& event) {
  const auto reply = frames::load<frames::Reply>(event.data);
  // Where nothing listens, the kernel rejects, and its private data is zeros.
  if (reply.verdict == frames::Verdict::accepted) return fail_to_connect({ECONNREFUSED});
  fail_on_refusal(reply.verdict);
}

void RdmaLink::enqueue(Operation operation, std::span<const Extent> extents, std::uint64_t tag) {
  on_queued(lane_for(operation).queue.add(extents, tag, *device_));
}

void RdmaLink::enqueue(Operation operation, const LineList& list, std::uint64_t tag) {
  on_queued(lane_for(operation).queue.add(list, tag, *device_));
}

void RdmaLink::on_queued(bool registered) {
  if (!registered) fail({EFAULT}, "a request names local memory that was never added");
  start_requests();
}

void RdmaLink::limit_requests(std::uint32_t most) {
  granted_ = most == 0 ? kMostRequests : most;
  start_requests();
}

void RdmaLink::start_requests() {
  std::size_t started = 0;
  for (const Lane& lane : lanes_) started += lane.queue.started();
  for (Lane& lane : lanes_) started += lane.queue.start(granted_ - std::min(granted_, started));
  host_.counters.most_in_flight = std::max(host_.counters.most_in_flight, started);
}

void RdmaLink::shut_down(Status status) {
  for (Lane& lane : lanes_) {
    lane.connection.reset();
    lane.queue.fail_all(status, *this);
  }
  completions_.reset();
  trials_in_flight_ = 0;
  device_ = nullptr;
}

bool RdmaLink::idle() const {
  return trials_in_flight_ == 0 &&
         std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.queue.idle(); });
}

bool RdmaLink::can_post() const {
  return std::ranges::any_of(lanes_, [](const Lane& lane) { return lane.queue.can_post(); });
}

void RdmaLink::progress() {
  post();
  collect();
}

void RdmaLink::request_notice() {
  if (idle()) return;
  const Status status{ibv_req_notify_cq(completions_.get(), 0)};
  if (!status.ok()) fail(status, fmt::format("cannot wait for the device: {}", describe(status)));
}

void RdmaLink::post() {
  for (Lane& lane : lanes_) {
    if (!lane.queue.can_post()) continue;
    const Status status = lane.queue.post(lane.connection->qp, host_.batch, host_.counters);
    if (!status.ok()) fail(status, fmt::format("cannot post to the device: {}", describe(status)));
  }
}

void RdmaLink::collect() {
  std::array<ibv_wc, 16> found;
  while (!idle()) {
    const int count = ibv_poll_cq(completions_.get(), found.size(), found.data());
    if (count < 0) return fail({EIO}, "cannot read the device's completions");
    for (const ibv_wc& completion : std::span(found).first(count)) {
      if (state() == State::connecting) {
        end_trial(completion);
        if (state() == State::broken) return;
        continue;
      }
      if (completion.status != IBV_WC_SUCCESS) {
        const bool refused = completion.status == IBV_WC_REM_ACCESS_ERR;
        return fail({refused ? EACCES : EIO},
                    fmt::format("{}: {}", refused ? "the node refused" : "a transfer failed",
                                ibv_wc_status_str(completion.status)));
      }
      lane_for(SendQueue::operation_of(completion)).queue.retire(completion, *this);
    }
    if (count > 0) start_requests();
    if (count < std::ssize(found)) return;
  }
}

}  // namespace far::transport::rdma
