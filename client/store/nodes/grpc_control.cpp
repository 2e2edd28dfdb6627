#include "client/store/nodes/grpc_control.h"

#include <grpcpp/alarm.h>
#include <unistd.h>

#include <climits>
#include <condition_variable>
#include <functional>
#include <map>
#include <thread>

#include "base/host_port.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/mailbox.h"
#include "base/text.h"
#include "proto/grpc_log.h"
#include "proto/manifest.h"
#include "proto/node.grpc.pb.h"
#include "proto/node_channel.h"
#include "transport/proof.h"

namespace far::store {
namespace {

using Stub = v1::Node::Stub;

void read(const v1::NodeState& state, Reply& reply) {
  reply.report = {Bytes{state.capacity_bytes()},
                  Bytes{state.free_bytes()},
                  state.draining(),
                  state.host_limited(),
                  state.requests_granted(),
                  static_cast<std::uint16_t>(state.rdma_port()),
                  state.regions_version(),
                  state.region_bytes() > 0};
}

void read(const v1::Slab& slab, Reply& reply) {
  read(slab.state(), reply);
  reply.key = {reply.call.slab_ids.front(), slab.rdma_address(), slab.rdma_key()};
}

/// A relay or a tunnel on loopback leads to another kernel, or at least to another address.
bool is_on_this_machine(const v1::OpenReply& opened, const std::string& address) {
  static const std::string kBootId = machine::boot_id();
  const HostPort dialled = HostPort::parse(address);
  const auto listens_on = [&](const std::string& host) {
    return opened.listen_address() == HostPort{host, dialled.port}.text();
  };
  const std::string& data = opened.data_address();
  return dialled.is_loopback() && (data.empty() || HostPort{data}.is_loopback()) &&
         !kBootId.empty() && opened.boot_id() == kBootId &&
         (listens_on(dialled.host) || listens_on("0.0.0.0") || listens_on("::"));
}

void read(const v1::OpenReply& opened, Reply& reply) {
  read(opened.state(), reply);
  reply.facts = {.incarnation = opened.incarnation(),
                 .zone = opened.zone(),
                 .file_backed = opened.file_backed(),
                 .lease = std::chrono::seconds(opened.lease_seconds()),
                 .data_address = printable(opened.data_address()),
                 .tcp_port = static_cast<std::uint16_t>(opened.tcp_port()),
                 .on_this_machine = is_on_this_machine(opened, reply.call.address),
                 .link_secret = transport::link_secret(reply.call.secret, opened.challenge()),
                 .offload_runners = opened.offload_runners()};
  if (!opened.pool().empty()) reply.facts.pool = opened.pool();
  reply.held_slab_ids.assign(opened.slab_ids().begin(), opened.slab_ids().end());
}

Reply::Outcome outcome_of(const grpc::Status& status, const grpc::ClientContext& context) {
  switch (status.error_code()) {
    case grpc::OK:
      return Reply::Outcome::ok;
    case grpc::NOT_FOUND:
      return Reply::Outcome::no_session;
    case grpc::FAILED_PRECONDITION:
      return Reply::Outcome::no_rdma;
    case grpc::UNAVAILABLE:
    case grpc::DEADLINE_EXCEEDED:
    case grpc::CANCELLED:
      return Reply::Outcome::unanswered;
    case grpc::RESOURCE_EXHAUSTED:
      return context.GetServerTrailingMetadata().contains(kRefusalTrailer)
                 ? Reply::Outcome::refused
                 : Reply::Outcome::unanswered;
    default:
      return Reply::Outcome::refused;
  }
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

template <typename Request>
Request request_for(const Call& call) {
  Request request;
  request.mutable_session()->set_id(call.session);
  request.mutable_session()->set_secret(call.secret.data(), call.secret.size());
  return request;
}

v1::BorrowRequest borrow_request(const Call& call) {
  auto request = request_for<v1::BorrowRequest>(call);
  request.set_slab_id(call.slab_ids.front());
  request.set_region(call.origin.region.data(), call.origin.region.size());
  request.set_first_page(call.origin.first.count);
  request.set_pages(call.origin.size.count);
  *request.mutable_asker() = shared::to_message(call.origin.asker);
  request.set_rdma(call.rdma);
  request.set_check(call.check);
  return request;
}

Reply resolve(const Call& call) {
  Reply reply{.call = call};
  try {
    for (const HostPort& address : HostPort::parse(call.address).resolve_all()) {
      reply.addresses.push_back(address.text());
    }
  } catch (const Error& error) {
    reply.outcome = Reply::Outcome::unanswered;
    reply.problem = error.what();
  }
  return reply;
}

class GrpcControl final : public ControlPlane {
 public:
  explicit GrpcControl(StoreOptions options)
      : options_(std::move(options)), identity_(load_identity()), thread_([this] { run(); }) {}

  ~GrpcControl() override {
    {
      std::unique_lock lock(mutex_);
      for (const auto& [tag, exchange] : exchanges_) exchange->context.TryCancel();
      settled_.wait(lock, [&] { return exchanges_.empty(); });
    }
    queue_.Shutdown();
    thread_.join();
  }

  void send(Call call) override {
    if (call.kind == Call::Kind::resolve) {
      // getaddrinfo can block for long and cannot be cancelled, so nothing waits for this thread.
      std::thread([replies = replies_, call] { replies->post(resolve(call)); }).detach();
      return;
    }
    auto owner = std::make_unique<Exchange>();
    Exchange* exchange = owner.get();
    exchange->reply.call = std::move(call);
    const std::scoped_lock lock(mutex_);
    exchanges_[exchange] = std::move(owner);
    // Starting a call takes tens of microseconds, which the caller's faults should not wait for.
    exchange->hand_over.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), exchange);
  }

  bool has_replies() const override { return replies_->has_messages(); }
  std::vector<Reply> take_replies() override { return replies_->take(); }
  int descriptor() const override { return replies_->descriptor(); }

  void settle(Duration limit) override {
    std::unique_lock lock(mutex_);
    settled_.wait_for(lock, limit, [&] { return exchanges_.empty(); });
  }

 private:
  /// Comes out of the queue twice: to be started, and when it has ended.
  struct Exchange {
    Reply reply;
    grpc::Alarm hand_over;
    grpc::ClientContext context;
    grpc::Status status;
    /// Set once started. It owns the response.
    std::function<void()> read_response;
  };

  void run() {
    void* tag = nullptr;
    bool fired = false;
    while (queue_.Next(&tag, &fired)) {
      Exchange& exchange = *static_cast<Exchange*>(tag);
      if (exchange.read_response) {
        finish(exchange);
      } else {
        start(exchange);
      }
    }
  }

  std::optional<TlsIdentity> load_identity() const {
    if (options_.tls.empty()) return std::nullopt;
    return TlsIdentity::load(options_.tls, TlsIdentity::Role::host);
  }

  /// So that a renewed certificate needs no restart.
  void reload_identity() {
    try {
      identity_ = load_identity();
      identity_problem_.clear();
    } catch (const Error& error) {
      if (std::exchange(identity_problem_, error.what()) == error.what()) return;
      log::warning("keeping the certificate that was read before: {}", error.what());
    }
  }

  /// Each Open gets a new channel, so that the store's backoff is the only one.
  Stub& stub_for(const Call& call) {
    std::unique_ptr<Stub>& stub = stubs_[call.node];
    if (!stub || call.kind == Call::Kind::open) {
      reload_identity();
      stub = v1::Node::NewStub(open_node_channel(
          target_of(call.address), options_.uses_tls(call.address) ? identity_ : std::nullopt));
    }
    return *stub;
  }

  template <typename Response>
  static void await(Exchange& exchange,
                    std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> reader) {
    const auto response = std::make_shared<Response>();
    exchange.read_response = [&exchange, response] { read(*response, exchange.reply); };
    reader->Finish(response.get(), &exchange.status, &exchange);
  }

  void start(Exchange& exchange) {
    const Call& call = exchange.reply.call;
    Stub& stub = stub_for(call);
    grpc::ClientContext* context = &exchange.context;
    context->set_deadline(std::chrono::system_clock::now() + kTimeout);
    if (call.kind == Call::Kind::open) {
      auto request = request_for<v1::OpenRequest>(call);
      request.set_host_name(host_name());
      request.set_least_epoch(call.epoch);
      await(exchange, stub.AsyncOpen(context, request, &queue_));
    } else if (call.kind == Call::Kind::renew) {
      auto request = request_for<v1::RenewRequest>(call);
      request.set_requests_wanted(call.requests_wanted);
      await(exchange, stub.AsyncRenew(context, request, &queue_));
    } else if (call.kind == Call::Kind::lease || call.kind == Call::Kind::key) {
      auto request = request_for<v1::LeaseRequest>(call);
      request.set_slab_id(call.slab_ids.front());
      request.set_size_bytes(call.slab_size.count);
      request.set_rdma(call.rdma);
      await(exchange, stub.AsyncLease(context, request, &queue_));
    } else if (call.kind == Call::Kind::borrow) {
      await(exchange, stub.AsyncBorrow(context, borrow_request(call), &queue_));
    } else if (call.kind == Call::Kind::release) {
      auto request = request_for<v1::ReleaseRequest>(call);
      request.mutable_slab_ids()->Add(call.slab_ids.begin(), call.slab_ids.end());
      await(exchange, stub.AsyncRelease(context, request, &queue_));
    } else {
      await(exchange, stub.AsyncClose(context, request_for<v1::CloseRequest>(call), &queue_));
    }
  }

  void finish(Exchange& exchange) {
    exchange.reply.outcome = outcome_of(exchange.status, exchange.context);
    exchange.reply.problem =
        explain_node_failure(exchange.status, options_.uses_tls(exchange.reply.call.address));
    if (exchange.status.ok()) exchange.read_response();
    replies_->post(std::move(exchange.reply));
    const std::scoped_lock lock(mutex_);
    exchanges_.erase(&exchange);
    settled_.notify_all();
  }

  std::shared_ptr<Mailbox<Reply>> replies_ = std::make_shared<Mailbox<Reply>>();
  grpc::CompletionQueue queue_;
  /// Only the helper thread uses these.
  StoreOptions options_;
  std::optional<TlsIdentity> identity_;
  std::string identity_problem_;
  std::map<NodeIndex, std::unique_ptr<Stub>> stubs_;
  std::mutex mutex_;
  std::condition_variable settled_;
  std::map<const Exchange*, std::unique_ptr<Exchange>> exchanges_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<ControlPlane> make_grpc_control(const StoreOptions& options) {
  capture_grpc_log();
  return std::make_unique<GrpcControl>(options);
}

}  // namespace far::store
