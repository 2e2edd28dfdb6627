#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/mapping.h"
#include "transport/address.h"
#include "transport/kinds.h"
#include "transport/rdma/verbs.h"
#include "transport/rdma/welcome.h"
#include "transport/session_auth.h"

namespace far::transport::rdma {
namespace {

using frames::Verdict;

constexpr int kBacklog = 1024;
constexpr unsigned kSlabAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr unsigned kLoanAccess = IBV_ACCESS_REMOTE_READ;
constexpr int kListenAgainMs = 1000;

/// What a session has on the device that its host came through. The device lets a queue pair reach
/// only the registrations of its own protection domain.
struct Foothold {
  explicit Foothold(Connection its_holder)
      : holder(std::move(its_holder)),
        domain(make_domain(holder->verbs)),
        trial(register_memory(domain, trial_page.bytes(), kSlabAccess)),
        completions(ibv_create_cq(holder->verbs, 1, nullptr, nullptr, 0)) {
    if (!completions) require(Status::from_errno(), "create an RDMA completion queue");
  }

  Connection holder;
  Domain domain;
  Mapping trial_page = Mapping::anonymous(Bytes{kPageSize});
  Registration trial;
  /// Nothing ever completes here, but a queue pair needs one.
  CompletionQueue completions;
  std::unordered_map<std::uint64_t, Registration> slabs;
};

struct Session {
  SessionAuth auth;
  /// Outlives the connections, so that a host that reconnects need not wait for registrations.
  std::unique_ptr<Foothold> foothold;
  std::vector<Connection> connections;
};

/// Its thread only lets connections in and out; the device serves the reads and writes.
class RdmaServer final : public Server {
 public:
  explicit RdmaServer(ServerOptions options)
      : options_(std::move(options)),
        stop_(require(Fd::of_call(::eventfd(0, EFD_CLOEXEC)), "make an eventfd")),
        address_(Address::to_listen_on(options_.host)) {
    if (address_.is_loopback()) throw_not_a_device_address();
    try_to_listen();
    thread_ = std::jthread([this] { serve(); });
  }

  ~RdmaServer() override { ::eventfd_write(stop_.get(), 1); }

  std::uint16_t port() const override { return port_; }

  void open_session(std::uint64_t id, const Secret& secret, Tenant /*tenant*/) override {
    const std::scoped_lock lock(mutex_);
    sessions_[id].auth.secret = secret;
  }

  void cut_off_below(std::uint64_t id, std::uint64_t epoch) override {
    const std::scoped_lock lock(mutex_);
    if (Session* session = find(id)) cut_off_below(*session, epoch);
  }

  void close_session(std::uint64_t id) override {
    const std::scoped_lock lock(mutex_);
    if (Session* session = find(id)) connections_ -= session->connections.size();
    sessions_.erase(id);
  }

  SlabKey expose(std::uint64_t id, std::uint64_t slab, std::span<std::byte> memory,
                 Rights rights) override {
    const std::scoped_lock lock(mutex_);
    Session* session = find(id);
    if (session == nullptr) throw Error("cannot expose slab {}: its session is not open", slab);
    if (!session->foothold) {
      throw Error("cannot expose slab {}: its session has not connected over RDMA", slab);
    }
    Foothold& foothold = *session->foothold;
    if (!foothold.slabs.contains(slab)) {
      const unsigned access = rights == Rights::read_only ? kLoanAccess : kSlabAccess;
      foothold.slabs.emplace(slab, register_memory(foothold.domain, memory, access));
      ++traffic_.registrations;
    }
    const Registration& registration = foothold.slabs.at(slab);
    return {slab, reinterpret_cast<std::uintptr_t>(registration->addr), registration->rkey};
  }

  void withdraw(std::uint64_t id, std::uint64_t slab) override {
    const std::scoped_lock lock(mutex_);
    Session* session = find(id);
    if (session != nullptr && session->foothold) session->foothold->slabs.erase(slab);
  }

  Traffic traffic() const override {
    const std::scoped_lock lock(mutex_);
    return traffic_;
  }

 private:
  [[noreturn]] void throw_not_a_device_address() const {
    throw Error(
        "cannot listen for RDMA on {}: no RDMA device has that address; `rdma link` names the "
        "interfaces whose addresses will do",
        options_.host);
  }

  void listen() {
    // Binding to every address succeeds even where there is no device.
    if (const std::string cause = why_no_device(); !cause.empty()) throw Error("{}", cause);
    if (!events_) events_.emplace();
    Connection listener = require(events_->make_connection(nullptr), "listen for RDMA");
    if (rdma_bind_addr(listener.get(), address_.get()) != 0) throw_not_a_device_address();
    if (listener->verbs != nullptr) require_fit(listener->verbs);
    require(Status::of_call(rdma_listen(listener.get(), kBacklog)), "listen for RDMA");
    port_ = ntohs(rdma_get_src_port(listener.get()));
    listener_ = std::move(listener);
  }

  void try_to_listen() {
    try {
      listen();
      if (!std::exchange(problem_, {}).empty()) log::info("serving RDMA too, on port {}", port());
    } catch (const Error& error) {
      if (std::exchange(problem_, error.what()) == error.what()) return;
      log::info("serving TCP only: {}", problem_);
    }
  }

  Session* find(std::uint64_t id) {
    const auto found = sessions_.find(id);
    return found == sessions_.end() ? nullptr : &found->second;
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "far-rdma");
    for (;;) {
      std::array watched{pollfd{stop_.get(), POLLIN},
                         pollfd{events_ ? events_->descriptor() : -1, POLLIN}};
      ::poll(watched.data(), watched.size(), listener_ ? -1 : kListenAgainMs);
      if (watched[0].revents != 0) return;
      if (watched[1].revents != 0) {
        // Taken under the lock, an event cannot be for a connection that another thread destroys.
        const std::scoped_lock lock(mutex_);
        if (const auto event = events_->next()) handle(*event);
      } else if (!listener_) {
        try_to_listen();
      }
    }
  }

  void handle(const Event& event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return answer(Connection(event.id), event);
    if (event.id == listener_.get()) {
      problem_ = "the RDMA device was removed, or its address has moved";
      log::warning("serving TCP only: {}", problem_);
      port_ = 0;
      return listener_.reset();
    }
    Session& session = *static_cast<Session*>(event.id->context);
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      drop_connections(session, [](const Connection&) { return true; });
      return session.foothold.reset();
    }
    if (event.type == RDMA_CM_EVENT_ESTABLISHED) return;
    // Every other event says that the connection has ended, or will never start.
    drop_connections(session, [&](const Connection& other) { return other.get() == event.id; });
  }

  void cut_off_below(Session& session, std::uint64_t epoch) {
    if (!raise_epoch(session.auth, epoch)) return;
    drop_connections(session, [](const Connection&) { return true; });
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
    cut_off_below(*session, hello.epoch);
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

  void accept(Session& session, rdma_cm_id* id, std::uint8_t reads_wanted) const {
    if (session.foothold && session.foothold->holder->verbs != id->verbs) {
      if (!session.connections.empty()) {
        throw Error("a host came through both {} and {}; listen on one address", name_of(id->verbs),
                    name_of(session.foothold->holder->verbs));
      }
      session.foothold.reset();
    }
    if (!session.foothold) {
      session.foothold = std::make_unique<Foothold>(events_->hold_device(id, &session));
    }
    const Foothold& foothold = *session.foothold;
    id->context = &session;
    require(add_queue_pair(id, foothold.domain, foothold.completions, 1), "create a queue pair");
    const Welcome welcome{.trial_address = reinterpret_cast<std::uintptr_t>(foothold.trial->addr),
                          .trial_key = foothold.trial->rkey};
    rdma_conn_param parameters = connection_parameters(id, frames::bytes_of(welcome));
    parameters.responder_resources = std::min(parameters.responder_resources, reads_wanted);
    parameters.initiator_depth = 0;
    require(Status::of_call(rdma_accept(id, &parameters)), "accept an RDMA connection");
  }

  ServerOptions options_;
  Fd stop_;
  Address address_;
  /// Once it runs, only the server's thread uses these three.
  std::optional<EventChannel> events_;
  Connection listener_;
  std::string problem_;
  std::atomic<std::uint16_t> port_ = 0;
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
