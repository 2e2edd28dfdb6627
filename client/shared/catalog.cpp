#include "client/shared/catalog.h"

#include <future>
#include <thread>

namespace far::shared {

using namespace std::chrono_literals;

void Catalog::refresh(Known& known, Effort effort) const {
  Member& node = known.member;
  const NodeStatus& status = node.status;
  if (std::exchange(known.identity, status.identity) != status.identity) {
    node = {.status = status};
    known.shunned_until = {};
  }
  if (status.health == NodeHealth::down || status.health == NodeHealth::connecting) {
    node = {.status = status,
            .problem = fmt::format("node {}: {}", status.address,
                                   status.problem.empty() ? "no answer yet" : status.problem)};
    return;
  }
  if (Clock::now() < known.shunned_until) return;
  v1::ListRequest request;
  request.set_known_version(node.listing ? node.listing->version() : 0);
  if (effort == Effort::lazy && request.known_version() == status.regions_version) {
    if (!node.listing) node.listing = std::make_shared<v1::Listing>();
    node.free = status.free;
    return;
  }
  try {
    // Anew after a failure, for a renewed certificate, and without gRPC's backoff.
    if (!node.client) {
      std::optional<TlsIdentity> identity;
      if (options_.store.uses_tls(status.address))
        identity = TlsIdentity::load(options_.store.tls, TlsIdentity::Role::host);
      node.client = std::make_shared<NodeClient>(status.address, identity);
    }
    v1::Listing listing = node.client->call(&Calls::List, request, 2s);
    node.free = Bytes{listing.free_bytes()};
    node.is_vacating = listing.vacating();
    if (listing.version() == 0 || listing.version() != request.known_version())
      node.listing = std::make_shared<v1::Listing>(std::move(listing));
  } catch (const Error& error) {
    node = {.status = status, .problem = error.what()};
    known.shunned_until = Clock::now() + 2s;
  }
}

void Catalog::read_key(Survey& survey) const {
  try {
    survey.key = ShareKey::load(options_.key_file);
    survey.key_note = options_.key_file.string() + " is another";
  } catch (const Error& error) {
    survey.key_note = fmt::format("fard {}", error.what());
  }
}

ShareKey Catalog::key_for_writing() const {
  try {
    return ShareKey::load_or_make(options_.key_file);
  } catch (const Error& error) {
    throw Failure(ENOKEY, "fard has no share key: {}; give it --share-key FILE", error.what());
  }
}

/// A fard that takes over running programs serves before it has reached its nodes.
void Catalog::await_connections() const {
  for (const Instant end = Clock::now() + 3s; Clock::now() < end;) {
    if (std::ranges::count(options_.nodes(), NodeHealth::connecting, &NodeStatus::health) == 0)
      return;
    std::this_thread::sleep_for(5ms);
  }
}

Survey Catalog::survey(Effort effort) {
  if (effort == Effort::thorough) await_connections();
  const std::scoped_lock lock(mutex_);
  std::map<std::string, Known> listed;
  std::set<std::uint64_t> identities;
  for (NodeStatus& status : options_.nodes()) {
    if (status.identity != 0 && !identities.insert(status.identity).second) continue;
    Known& known = listed[status.address] = std::move(known_[status.address]);
    known.member.status = std::move(status);
  }
  known_ = std::move(listed);
  const bool waits_for_many = effort == Effort::thorough && known_.size() > 1;
  std::vector<std::future<void>> answers;
  for (auto& entry : known_) {
    answers.push_back(std::async(waits_for_many ? std::launch::async : std::launch::deferred,
                                 [&] { refresh(entry.second, effort); }));
  }
  for (std::future<void>& answer : answers) answer.get();

  Survey survey;
  std::string fingerprint;
  bool has_regions = false;
  for (const auto& [address, known] : known_) {
    const Member& node = survey.nodes.emplace_back(known.member);
    const std::uint64_t version = node.listing ? node.listing->version() : 0;
    fingerprint += fmt::format("{} {} {} ", address, version, node.is_vacating);
    has_regions = has_regions || version != 0;
  }
  if (has_regions) read_key(survey);
  if (survey.key) fingerprint += survey.key->sign_manifest({});
  const bool is_new = std::exchange(fingerprint_, fingerprint) != fingerprint || !contents_;
  if (is_new) contents_ = std::make_shared<Contents>(Contents::of(survey.nodes, survey.key));
  survey.contents = contents_;
  if (is_new) options_.on_change(survey);
  return survey;
}

}  // namespace far::shared
