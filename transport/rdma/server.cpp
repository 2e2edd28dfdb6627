#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "transport/address.h"
#include "transport/kinds.h"
#include "transport/rdma/verbs.h"
#include "transport/session_auth.h"

namespace far::transport::rdma {
namespace {

using frames::Verdict;

constexpr int kBacklog = 1024;
constexpr unsigned kSlabAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// The device lets a queue pair reach only the registrations of its own protection domain.
struct Session {
  SessionAuth auth;
  /// Outlives the connections, so that keys stay good when the host reconnects.
  Domain domain;
  /// Nothing ever completes here, but a queue pair needs one.
  CompletionQueue completions;
  std::unordered_map<std::uint64_t, Registration> slabs;
  std::vector<Connection> connections;
};

/// Its thread only lets connections in and out; the device serves the reads and writes.
class RdmaServer final : public Server {
 public:
  explicit RdmaServer(ServerOptions options)
      : options_(std::move(options)),
        stop_(require(Fd::of_call(::eventfd(0, EFD_CLOEXEC)), "make an eventfd")),
        listener_(listen()),
        thread_([this] { serve(); }) {}

  ~RdmaServer() override { ::eventfd_write(stop_.get(), 1); }

  std::uint16_t port() const override { return ntohs(rdma_get_src_port(listener_.get())); }

  void open_session(std::uint64_t id, const Secret& secret, Tenant /*tenant*/) override {
    const std::scoped_lock lock(mutex_);
    sessions_[id].auth.secret = secret;
  }

  void close_session(std::uint64_t id) override {
    const std::scoped_lock lock(mutex_);
    if (Session* session = find(id)) connections_ -= session->connections.size();
    sessions_.erase(id);
  }

  SlabKey expose(std::uint64_t id, std::uint64_t slab, std::span<std::byte> memory) override {
    const std::scoped_lock lock(mutex_);
    Session* session = find(id);
    if (session == nullptr) throw Error("cannot expose slab {}: its session is not open", slab);
    if (!session->domain) {
      throw Error("cannot expose slab {}: its session has not connected over RDMA", slab);
    }
    if (!session->slabs.contains(slab)) {
      session->slabs.emplace(slab, register_memory(session->domain, memory, kSlabAccess));
      ++traffic_.registrations;
    }
    const Registration& registration = session->slabs.at(slab);
    return {slab, reinterpret_cast<std::uintptr_t>(registration->addr), registration->rkey};
  }

  void withdraw(std::uint64_t id, std::uint64_t slab) override {
    const std::scoped_lock lock(mutex_);
    if (Session* session = find(id)) session->slabs.erase(slab);
  }

  Traffic traffic() const override {
    const std::scoped_lock lock(mutex_);
    return traffic_;
  }

 private:
  Connection listen() const {
    // Binding to every address succeeds even where there is no device; this throws.
    open_devices();
    Address address = Address::to_listen_on(options_.host);
    Connection listener = require(events_.make_connection(nullptr), "listen for RDMA");
    const Status bound = Status::of_call(rdma_bind_addr(listener.get(), address.get()));
    // So does binding to loopback.
    if (!bound.ok() || (listener->verbs == nullptr && !address.is_wildcard())) {
      throw Error(
          "cannot listen for RDMA on {}: no RDMA device has that address; `rdma link` names the "
          "interfaces whose addresses will do",
          options_.host);
    }
    require(Status::of_call(rdma_listen(listener.get(), kBacklog)), "listen for RDMA");
    return listener;
  }

  Session* find(std::uint64_t id) {
    const auto found = sessions_.find(id);
    return found == sessions_.end() ? nullptr : &found->second;
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "far-rdma");
    std::array watched{pollfd{stop_.get(), POLLIN}, pollfd{events_.descriptor(), POLLIN}};
    while (watched[0].revents == 0) {
      ::poll(watched.data(), watched.size(), -1);
      // Taken under the lock, an event cannot be for a connection that another thread destroys.
      const std::scoped_lock lock(mutex_);
      if (const auto event = events_.next()) handle(*event);
    }
  }

  void handle(const Event& event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return answer(Connection(event.id), event);
    auto* session = static_cast<Session*>(event.id->context);
    if (session == nullptr || event.type == RDMA_CM_EVENT_ESTABLISHED) return;
    // Every other event says that the connection has ended, or will never start.
    drop_connections(*session, [&](const Connection& other) { return other.get() == event.id; });
  }

  template <typename Predicate>
  void drop_connections(Session& session, Predicate unwanted) {
    connections_ -= std::erase_if(session.connections, unwanted);
    session.auth.connections = session.connections.size();
  }

  void answer(Connection connection, const Event& request) {
    const Verdict verdict = admit(connection, request);
    if (verdict == Verdict::accepted) return;
    ++traffic_.refused;
    const frames::Reply refusal{.verdict = verdict};
    rdma_reject(connection.get(), &refusal, sizeof refusal);
  }

  /// Takes `connection` if it accepts.
  Verdict admit(Connection& connection, const Event& request) {
    const auto [form, length, hello] = frames::parse_hello(request.data);
    if (form != Verdict::accepted) return form;
    Session* session = find(hello.session);
    if (session == nullptr) return authenticate(hello, Kind::rdma, nullptr, connections_, options_);
    const Verdict verdict = authenticate(hello, Kind::rdma, &session->auth, connections_, options_);
    if (verdict != Verdict::accepted) return verdict;
    if (hello.epoch > session->auth.epoch) {
      drop_connections(*session, [](const Connection&) { return true; });
      session->auth.epoch = hello.epoch;
    }
    try {
      accept(*session, connection.get(), request.reads_wanted);
    } catch (const Error& error) {
      log::warning("{}", error.what());
      return Verdict::no_resources;
    }
    session->connections.push_back(std::move(connection));
    ++session->auth.connections;
    ++connections_;
    return Verdict::accepted;
  }

  static void accept(Session& session, rdma_cm_id* id, std::uint8_t reads_wanted) {
    if (!session.domain) session.domain = make_domain(id->verbs);
    if (session.domain->context != id->verbs) {
      throw Error("a host came back through {}, but its slabs are on {}; listen on one address",
                  name_of(id->verbs), name_of(session.domain->context));
    }
    if (!session.completions) {
      session.completions.reset(ibv_create_cq(id->verbs, 1, nullptr, nullptr, 0));
      if (!session.completions) require(Status::from_errno(), "create an RDMA completion queue");
    }
    id->context = &session;
    require(add_queue_pair(id, session.domain, session.completions, 1), "create a queue pair");
    const frames::Reply welcome;
    rdma_conn_param parameters = connection_parameters(id, frames::bytes_of(welcome));
    parameters.responder_resources = std::min(parameters.responder_resources, reads_wanted);
    parameters.initiator_depth = 0;
    require(Status::of_call(rdma_accept(id, &parameters)), "accept an RDMA connection");
  }

  ServerOptions options_;
  Fd stop_;
  EventChannel events_;
  Connection listener_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Session> sessions_;
  std::size_t connections_ = 0;
  Traffic traffic_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Server> make_server(const ServerOptions& options) {
  return std::make_unique<RdmaServer>(options);
}

}  // namespace far::transport::rdma
