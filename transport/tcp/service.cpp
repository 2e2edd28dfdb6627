#include "transport/tcp/service.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "transport/address.h"

namespace far::transport::tcp {
namespace {

constexpr auto kAcceptPause = std::chrono::milliseconds(50);

Fd listen_on(const std::string& host) {
  Address address = Address::to_listen_on(host);
  const std::string action = fmt::format("listen on {}", host);
  Fd socket =
      require(Fd::of_call(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)), action);
  require(Status::of_call(::bind(socket.get(), address.get(), address.length())), action);
  require(Status::of_call(::listen(socket.get(), SOMAXCONN)), action);
  return socket;
}

}  // namespace

Service::Service(Ring& ring, const ServerOptions& options)
    : ConnectionOwner(ring), options_(options), listener_(listen_on(options.host)), accept_(*this) {
  if (options.lends_pages) lending_pipe_ = std::make_unique<LendingPipe>();
  schedule();
}

template <typename Predicate>
void Service::close_if(Predicate unwanted) {
  connections_.remove_if([&](const Connection& connection) {
    if (!unwanted(connection)) return false;
    if (Session* session = connection.session()) {
      --session->auth.connections;
      --admitted_;
    }
    return true;
  });
}

std::uint16_t Service::port() const { return Address::of_socket(listener_.get()).port(); }

void Service::open_session(std::uint64_t id, const Secret& secret, Tenant tenant) {
  Session& session = sessions_[id];
  session.auth.secret = secret;
  if (session.host != nullptr) return;
  session.host_id = tenant.host;
  session.host = &hosts_[tenant.host];
  ++session.host->sessions;
  scheduler().set_priority(*session.host, tenant.priority);
}

void Service::cut_off_below(std::uint64_t id, std::uint64_t epoch) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || !raise_epoch(found->second.auth, epoch)) return;
  close_if([&](const Connection& connection) { return connection.session() == &found->second; });
}

void Service::close_session(std::uint64_t id) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return;
  close_if([&](const Connection& connection) { return connection.session() == &found->second; });
  if (const Session& session = found->second; --session.host->sessions == 0) {
    scheduler().forget(*session.host);
    hosts_.erase(session.host_id);
  }
  sessions_.erase(found);
}

void Service::expose(std::uint64_t id, std::uint64_t slab, std::span<std::byte> memory,
                     Rights rights) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) throw Error("cannot expose slab {}: its session is not open", slab);
  found->second.slabs.try_emplace(slab, memory);
  if (rights == Rights::read_only) found->second.read_only.insert(slab);
}

void Service::withdraw(std::uint64_t id, std::uint64_t slab) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return;
  const auto withdrawn = found->second.slabs.extract(slab);
  if (withdrawn.empty()) return;
  found->second.read_only.erase(slab);
  // Two loans may be of the same pages, and then the other keeps them.
  const auto has_them = [&](const auto& other) {
    const std::span<std::byte> memory = found->second.slabs.at(other);
    return memory.data() == withdrawn.mapped().data() && memory.size() >= withdrawn.mapped().size();
  };
  if (std::ranges::any_of(found->second.read_only, has_them)) return;
  close_if([&](const Connection& connection) {
    return connection.session() == &found->second && connection.is_moving(withdrawn.mapped());
  });
}

Service::Entry Service::admit(const frames::Hello& hello) {
  const auto found = sessions_.find(hello.session);
  if (found == sessions_.end())
    return {authenticate(hello, Kind::tcp, nullptr, admitted_, options_)};
  Session& session = found->second;
  const frames::Verdict verdict =
      authenticate(hello, Kind::tcp, &session.auth, admitted_, options_);
  if (verdict != frames::Verdict::accepted) return {verdict};
  cut_off_below(hello.session, hello.epoch);
  ++session.auth.connections;
  ++admitted_;
  return {verdict, &session};
}

void Service::close(const Connection& connection) {
  close_if([&](const Connection& other) { return &other == &connection; });
}

Instant Service::new_deadline() {
  const Instant deadline = Clock::now() + options_.timeout;
  next_deadline_ = std::min(next_deadline_, deadline);
  return deadline;
}

void Service::expire(Instant now) {
  close_if([&](const Connection& connection) { return connection.deadline() <= now; });
  next_deadline_ = Instant::max();
  for (const Connection& connection : connections_) {
    next_deadline_ = std::min(next_deadline_, connection.deadline());
  }
  schedule();
}

void Service::advance() {
  const auto result = accept_.take_result();
  if (!result) {
    if (accept_.idle()) start_accept();
    return;
  }
  if (*result >= 0) {
    accept_failing_ = false;
    if (connections_.size() - admitted_ >= options_.most_strangers) close_oldest_stranger();
    connections_.emplace_back(*this, Fd(*result), Address::of_socket(*result));
    return start_accept();
  }
  if (!std::exchange(accept_failing_, true)) {
    log::warning("cannot accept a data connection: {}{}", describe(Status{-*result}),
                 *result == -EMFILE ? "; raise the limit with ulimit -n, or LimitNOFILE" : "");
  }
  // Trying again at once would spin for as long as the cause lasts.
  next_deadline_ = std::min(next_deadline_, Clock::now() + kAcceptPause);
}

void Service::close_oldest_stranger() {
  const auto oldest = std::ranges::find(connections_, nullptr, &Connection::session);
  if (oldest != connections_.end()) connections_.erase(oldest);
}

void Service::start_accept() {
  accept_.start([&](io_uring_sqe* entry) {
    io_uring_prep_accept(entry, listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
  });
}

}  // namespace far::transport::tcp
