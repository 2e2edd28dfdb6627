#include "memnode/lease_table.h"

#include <openssl/crypto.h>

#include <random>

#include "base/log.h"
#include "base/text.h"
#include "transport/proof.h"

namespace far::memnode {
namespace {

using Cause = Refusal::Cause;

constexpr std::size_t kLongestHostName = 255;
/// Hosts renew every second.
constexpr std::chrono::seconds kDemandLasts{3};

void check_slab_size(Bytes size) {
  if (size.count > 0 && size.count % kPageSize == 0 && size <= LeaseTable::kLargestSlab) return;
  throw Refusal(Cause::malformed, fmt::format("a slab is whole pages, up to {}, not {} bytes",
                                              format_size(LeaseTable::kLargestSlab), size.count));
}

}  // namespace

LeaseTable::LeaseTable(Limits limits, Backing backing, DataServers servers)
    : limits_(std::move(limits)),
      state_{.capacity = limits_.capacity},
      backing_(std::move(backing)),
      servers_(std::move(servers)) {}

LeaseTable::Opened LeaseTable::open(const Credentials& credentials, const std::string& host_name) {
  const std::lock_guard lock(mutex_);
  if (!sessions_.contains(credentials.session)) start_session(credentials, host_name);
  const Session& session = authenticate(credentials);
  Opened opened{.challenge = session.challenge};
  for (const auto& [id, slab] : session.slabs) opened.slabs.push_back(id);
  return opened;
}

void LeaseTable::check_host(const std::string& host) const {
  if (limits_.hosts.denies(host)) {
    throw Refusal(Cause::not_allowed, fmt::format("the node's --deny-host names {}", host));
  }
  if (limits_.hosts.limit_of(host) == Bytes{}) {
    throw Refusal(Cause::not_allowed, fmt::format("the node's --host-limit for {} is 0", host));
  }
}

LeaseTable::Hosts::iterator LeaseTable::find_or_add(const std::string& host) {
  const auto [found, is_new] = hosts_.try_emplace(host);
  if (is_new) found->second.number = ++last_host_number_;
  return found;
}

void LeaseTable::forget_if_idle(Hosts::iterator host) {
  if (host->second.sessions == 0 && host->second.leased == Bytes{}) hosts_.erase(host);
}

void LeaseTable::start_session(const Credentials& credentials, const std::string& host_name) {
  const HostRules& rules = limits_.hosts;
  const std::string& name = credentials.host;
  check_host(name);
  if (sessions_.size() >= limits_.sessions) {
    throw Refusal(Cause::no_room,
                  fmt::format("the node has its limit of {} sessions; raise its --max-sessions",
                              limits_.sessions));
  }
  const auto host = find_or_add(name);
  if (host->second.sessions >= rules.most_sessions()) {
    throw Refusal(Cause::no_room,
                  fmt::format("host {} has its limit of {} sessions; raise the node's "
                              "--max-host-sessions",
                              name, rules.most_sessions()));
  }
  const transport::Tenant tenant{host->second.number, rules.priority_of(name)};
  std::random_device source;
  const std::uint64_t challenge = std::uniform_int_distribution<std::uint64_t>()(source);
  const transport::Secret for_links = transport::link_secret(credentials.secret, challenge);
  servers_.tcp->open_session(credentials.session, for_links, tenant);
  if (servers_.rdma) servers_.rdma->open_session(credentials.session, for_links, tenant);
  Session& session = sessions_[credentials.session];
  session.secret = credentials.secret;
  session.challenge = challenge;
  session.host = host;
  session.host_name = credentials.host_is_proven ? name : host_name.substr(0, kLongestHostName);
  ++host->second.sessions;
  log::info("host \"{}\" opened a session{}, with priority {}", session.host_name,
            credentials.host_is_proven ? "" : " from " + name, tenant.priority.level);
}

void LeaseTable::cut_off_below(const Credentials& credentials, std::uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  authenticate(credentials);
  servers_.tcp->cut_off_below(credentials.session, epoch);
  if (servers_.rdma) servers_.rdma->cut_off_below(credentials.session, epoch);
}

void LeaseTable::renew(const Credentials& credentials, std::uint32_t requests_wanted) {
  const std::lock_guard lock(mutex_);
  authenticate(credentials).requests_wanted =
      std::min<std::uint32_t>(requests_wanted, transport::Link::kMostRequests);
}

template <typename Make>
transport::SlabKey LeaseTable::hold(const Credentials& credentials, std::uint64_t slab, bool rdma,
                                    Make make) {
  Session& session = authenticate(credentials);
  if (rdma && !servers_.rdma) throw Refusal(Cause::no_rdma, "the node does not serve RDMA");
  const bool is_new = !session.slabs.contains(slab);
  if (is_new && session.slabs.size() >= kMostSlabsInSession) {
    throw Refusal(Cause::no_room, fmt::format("a session may hold {} slabs", kMostSlabsInSession));
  }
  Slab& held = is_new ? session.slabs.emplace(slab, make()).first->second : session.slabs.at(slab);
  const auto rights = held.is_loan ? transport::Rights::read_only : transport::Rights::read_write;
  if (is_new) servers_.tcp->expose(credentials.session, slab, held.memory.bytes, rights);
  if (!rdma) return {.id = slab};
  try {
    const auto key = servers_.rdma->expose(credentials.session, slab, held.memory.bytes, rights);
    held.on_rdma = true;
    return key;
  } catch (const Error& error) {
    if (is_new) remove_slab(credentials.session, session, slab);
    log::warning("{}", error.what());
    throw Refusal(Cause::no_rdma, error.what());
  }
}

transport::SlabKey LeaseTable::lease(const Credentials& credentials, std::uint64_t slab, Bytes size,
                                     bool rdma) {
  const std::lock_guard lock(mutex_);
  Session& session = authenticate(credentials);
  check_slab_size(size);
  const auto held = session.slabs.find(slab);
  if (held != session.slabs.end() && !held->second.is_loan && held->second.size() != size) {
    throw Refusal(Cause::malformed, fmt::format("slab {} is leased already, with a size of {}",
                                                slab, format_size(held->second.size())));
  }
  return hold(credentials, slab, rdma, [&] { return Slab{take_room(session.host, size)}; });
}

transport::SlabKey LeaseTable::lend(const Credentials& credentials, std::uint64_t slab,
                                    SlabMemory pages, bool rdma) {
  const std::lock_guard lock(mutex_);
  return hold(credentials, slab, rdma, [&] { return Slab{std::move(pages), true}; });
}

std::shared_ptr<const std::vector<SlabMemory>> LeaseTable::pin(
    const Credentials& credentials, std::span<const std::uint64_t> slabs) {
  const std::lock_guard lock(mutex_);
  const Session& session = authenticate(credentials);
  auto pinned = std::make_unique<std::vector<SlabMemory>>();
  for (const std::uint64_t id : slabs) {
    const auto found = session.slabs.find(id);
    if (found == session.slabs.end() || found->second.is_loan) {
      throw Refusal(Cause::absent, fmt::format("the session has not leased slab {}", id));
    }
    pinned->push_back(found->second.memory);
  }
  // One may have been released meanwhile, and the Backing does not lock.
  return {pinned.release(), [this](const std::vector<SlabMemory>* done) {
            const std::lock_guard again(mutex_);
            delete done;
          }};
}

SlabMemory LeaseTable::allot(const std::string& host_name, Bytes size) {
  const std::lock_guard lock(mutex_);
  const auto host = find_or_add(host_name);
  SlabMemory memory;
  try {
    memory = take_room(host, size);
  } catch (const Refusal&) {
    forget_if_idle(host);
    throw;
  }
  state_.allotted += size;
  auto give_back = [this, host, size, owner = std::move(memory.owner)](void*) mutable {
    const std::lock_guard again(mutex_);
    owner.reset();
    state_.allotted -= size;
    refund(host, size);
    forget_if_idle(host);
  };
  return {memory.bytes, {nullptr, std::move(give_back)}};
}

void LeaseTable::release(const Credentials& credentials, std::span<const std::uint64_t> slabs) {
  const std::lock_guard lock(mutex_);
  Session& session = authenticate(credentials);
  for (const std::uint64_t slab : slabs) {
    if (session.slabs.contains(slab)) remove_slab(credentials.session, session, slab);
  }
}

void LeaseTable::close(const Credentials& credentials) {
  const std::lock_guard lock(mutex_);
  log::info("host \"{}\" closed its session", authenticate(credentials).host_name);
  end_session(credentials.session);
}

void LeaseTable::age(Duration elapsed) {
  const std::lock_guard lock(mutex_);
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    auto& [id, session] = *next++;
    session.silence += elapsed;
    if (session.silence <= limits_.lease) continue;
    const std::string host_name = session.host_name;
    const Bytes freed = end_session(id);
    ++expired_sessions_;
    log::warning("host \"{}\" has been silent for {} s: its leases expired, which freed {}",
                 host_name, limits_.lease.count(), format_size(freed));
  }
  grant_requests();
}

/// First among the hosts, so that more sessions earn a host nothing, and then within each. Whoever
/// has nobody to compete with, or asked for nothing, is not held back.
void LeaseTable::grant_requests() {
  std::map<std::string, std::vector<Session*>> busy;
  for (auto& [id, session] : sessions_) {
    session.requests_granted = 0;
    if (session.requests_wanted > 0 && session.silence < kDemandLasts) {
      busy[session.host->first].push_back(&session);
    }
  }
  if (busy.size() < 2) return;
  std::vector<RequestDemand> hosts;
  for (const auto& [name, sessions] : busy) {
    RequestDemand& host = hosts.emplace_back(RequestDemand{limits_.hosts.priority_of(name)});
    for (const Session* session : sessions) host.requests += session->requests_wanted;
  }
  const std::vector<std::uint32_t> by_demand = far::grant_requests(limits_.rdma_requests, hosts);
  // One that asked for little may want its whole share before the next epoch.
  for (RequestDemand& host : hosts) host.requests = limits_.rdma_requests;
  const std::vector<std::uint32_t> by_weight = far::grant_requests(limits_.rdma_requests, hosts);
  std::size_t place = 0;
  for (const auto& [name, sessions] : busy) {
    const std::uint32_t grant = std::max(by_demand[place], by_weight[place]);
    ++place;
    std::vector<RequestDemand> own;
    for (const Session* session : sessions) own.push_back({.requests = session->requests_wanted});
    const std::vector<std::uint32_t> shares = far::grant_requests(grant, own);
    for (std::size_t index = 0; index < shares.size(); ++index) {
      sessions[index]->requests_granted = shares[index];
    }
  }
}

void LeaseTable::start_draining() {
  const std::lock_guard lock(mutex_);
  state_.draining = true;
}

LeaseTable::State LeaseTable::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

LeaseTable::Offer LeaseTable::offer_to(const std::string& host) const {
  const std::lock_guard lock(mutex_);
  Offer offer{state_.capacity, state_.capacity - state_.leased, state_.draining};
  if (servers_.rdma) offer.rdma_port = servers_.rdma->port();
  if (const std::optional<Bytes> limit = limits_.hosts.limit_of(host)) {
    const auto known = hosts_.find(host);
    const Bytes allowed = limit->beyond(known == hosts_.end() ? Bytes{} : known->second.leased);
    offer.host_limited = allowed < offer.free;
    offer.free = std::min(offer.free, allowed);
  }
  return offer;
}

LeaseTable::Offer LeaseTable::offer_to(std::uint64_t session) const {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return offer_to(std::string());
  Offer offer = offer_to(found->second.host->first);
  offer.requests_granted = found->second.requests_granted;
  return offer;
}

LeaseTable::Figures LeaseTable::figures() const {
  const std::lock_guard lock(mutex_);
  Figures figures{.state = state_,
                  .sessions = sessions_.size(),
                  .expired_sessions = expired_sessions_,
                  .refused_leases = refused_leases_,
                  .tcp = servers_.tcp->traffic()};
  if (servers_.rdma) figures.rdma = servers_.rdma->traffic();
  for (const auto& [id, session] : sessions_) figures.slabs += session.slabs.size();
  for (const auto& [name, host] : hosts_) figures.leased_by_host[name] = host.leased;
  return figures;
}

LeaseTable::Session& LeaseTable::authenticate(const Credentials& credentials) {
  const auto found = sessions_.find(credentials.session);
  if (found == sessions_.end()) {
    throw Refusal(Cause::unknown_session, "the session has ended, or the node has restarted");
  }
  Session& session = found->second;
  if (CRYPTO_memcmp(session.secret.data(), credentials.secret.data(), session.secret.size()) != 0) {
    throw Refusal(Cause::not_allowed, "the session has another secret");
  }
  if (credentials.host_is_proven && credentials.host != session.host->first) {
    throw Refusal(Cause::not_allowed,
                  fmt::format("the session was opened by another host than {}", credentials.host));
  }
  session.silence = {};
  return session;
}

SlabMemory LeaseTable::take_room(Hosts::iterator payer, Bytes size) {
  if (state_.draining) throw Refusal(Cause::no_room, "the node is draining");
  if (state_.leased + size > state_.capacity) {
    ++refused_leases_;
    throw Refusal(Cause::no_room,
                  fmt::format("the node is full: {} of its {} are leased",
                              format_size(state_.leased), format_size(state_.capacity)));
  }
  auto& [name, host] = *payer;
  if (const auto limit = limits_.hosts.limit_of(name); limit && host.leased + size > *limit) {
    ++refused_leases_;
    throw Refusal(Cause::no_room,
                  fmt::format("host {} has {} of the {} that the node's --host-limit allows it",
                              name, format_size(host.leased), format_size(*limit)));
  }
  SlabMemory memory;
  try {
    memory = backing_(size);
  } catch (const Error& error) {
    ++refused_leases_;
    // Hosts keep asking, and one line says it all.
    if (!std::exchange(allocation_failing_, true)) log::warning("{}", error.what());
    throw Refusal(Cause::no_room, error.what());
  }
  allocation_failing_ = false;
  state_.leased += size;
  host.leased += size;
  return memory;
}

void LeaseTable::refund(Hosts::iterator host, Bytes size) {
  state_.leased -= size;
  host->second.leased -= size;
}

void LeaseTable::remove_slab(std::uint64_t id, Session& session, std::uint64_t slab) {
  const Slab& held = session.slabs.at(slab);
  servers_.tcp->withdraw(id, slab);
  if (held.on_rdma) servers_.rdma->withdraw(id, slab);
  refund(session.host, held.size());
  session.slabs.erase(slab);
}

Bytes LeaseTable::end_session(std::uint64_t id) {
  servers_.tcp->close_session(id);
  if (servers_.rdma) servers_.rdma->close_session(id);
  Bytes held;
  for (const auto& [slab_id, slab] : sessions_.at(id).slabs) held += slab.size();
  const Hosts::iterator host = sessions_.at(id).host;
  sessions_.erase(id);
  refund(host, held);
  --host->second.sessions;
  forget_if_idle(host);
  return held;
}

}  // namespace far::memnode
