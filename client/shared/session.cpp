#include "client/shared/session.h"

#include <random>

#include "base/log.h"
#include "base/text.h"
#include "client/shared/draft.h"
#include "client/shared/parts.h"
#include "client/shared/readers.h"
#include "client/system/peer_pod.h"

namespace far::shared {
namespace {

using namespace std::chrono_literals;
using Action = shim::RegionRequest::Action;
using State = shim::RegionFacts::State;

constexpr auto kThorough = Catalog::Effort::thorough;
/// What a borrowed page takes in the state directory.
constexpr std::uint64_t kStateOfPage = 64;

shim::RegionFacts facts_of(const Survey& survey, const Region& region) {
  shim::RegionFacts facts{
      .size = region.size(), .copies = UINT32_MAX, .owner_user = region.manifest.owner_user()};
  for (std::uint32_t number = 0; number < region.parts.size(); ++number) {
    const Region::Part& part = region.parts[number];
    facts.stored += region.layout(number).room() * part.copies.size();
    facts.copies = std::min<std::uint32_t>(facts.copies, part.good_copies());
  }
  facts.state = region.is_removed                                    ? State::removed
                : is_draft(region.manifest)                          ? State::filling
                : !region.is_whole()                                 ? State::lost
                : !region.is_authentic                               ? State::other_key
                : facts.copies < survey.replicas_of(region.manifest) ? State::degraded
                                                                     : State::sealed;
  facts.name.assign(region.manifest.name());
  facts.owner_host.assign(region.manifest.owner_host());
  facts.hosts.assign(hosts_text(region.manifest));
  facts.users.assign(users_text(region.manifest));
  return facts;
}

}  // namespace

void Session::refuse(const UntrustedSocket& socket, const Failure& failure) {
  shim::RegionReply reply{.error = failure.code};
  reply.reason.assign(failure.what());
  socket.send_last(shim::encode(reply));
}

void Session::serve() {
  try {
    if (!talk_.take_request(request_)) return;
    if (caller_.is_stranger && request_.action != Action::open) {
      throw Failure(EACCES, "this user may not use fard's socket");
    }
    caller_.pod = pod_of_peer(caller_.socket.fd());
    asker_ = {caller_.user, Owner{caller_.user, caller_.pod}.is_operator(),
              caller_.pod != Pod::host};
    switch (request_.action) {
      case Action::put:
        return put();
      case Action::get:
        return get();
      case Action::list:
        return list();
      case Action::remove:
        return remove();
      case Action::open:
        return open();
    }
    throw Failure(EINVAL, "fard does not know that request");
  } catch (const Failure& failure) {
    log::debug("refused user {}: {}", caller_.user, failure.what());
    refuse(caller_.socket, failure);
  } catch (const std::exception& error) {
    log::warning("a request about a region failed: {}", error.what());
    refuse(caller_.socket, Failure(EIO, "{}", error.what()));
  }
}

std::string_view Session::name() const {
  try {
    check_name(request_.name.view());
  } catch (const Error& mistake) {
    throw Failure(EINVAL, "{}", mistake.what());
  }
  return request_.name.view();
}

void Session::put() {
  v1::Manifest manifest;
  manifest.set_name(std::string(name()));
  manifest.set_size_bytes(request_.size.count);
  manifest.set_replicas(static_cast<std::uint32_t>(catalog_.replicas()));
  manifest.set_owner_user(asker_.user);
  manifest.set_owner_in_pod(asker_.in_pod);
  manifest.set_pods(asker_.in_pod);
  try {
    read_readers(request_.hosts.view(), request_.users.view(), manifest);
  } catch (const Error& mistake) {
    throw Failure(EINVAL, "{}", mistake.what());
  }
  const ShareKey key = catalog_.key_for_writing();
  Survey survey = catalog_.survey(kThorough);

  Account& account = pool_.accounts().of({caller_.user, caller_.pod});
  Bill bill(account);
  const Pages pages = to_pages(std::min(request_.size, kLargestRegion));
  if (!bill.try_set(Resource::remote_pages, pages.count)) {
    throw Failure(EDQUOT, "a region of {} does not fit: {}", format_size(request_.size),
                  account.describe_limit(Resource::remote_pages));
  }
  Draft draft(std::move(survey), key, std::move(manifest));
  talk_.send(shim::RegionReply{});
  for (shim::RegionSeal seal;; draft.keep_alive()) {
    const auto packet = talk_.receive(1s);
    if (!packet) continue;
    if (shim::decode(*packet, seal)) break;
    const std::span<const std::byte> bytes = shim::content_of(*packet);
    if (bytes.empty()) throw Failure(EINVAL, "the writer ended before it sealed the region");
    draft.append(as_text(bytes));
  }
  draft.seal();
  log::info(R"(user {} shared the region "{}", of {})", asker_.user, name(),
            format_size(request_.size));
  // The catalog takes over the bill.
  catalog_.survey(kThorough);
  bill.set(Resource::remote_pages, 0);
  talk_.send(shim::RegionReply{});
}

void Session::get() {
  Survey survey = catalog_.survey(kThorough);
  const v1::Manifest manifest = survey.find_readable(name(), asker_).manifest;
  talk_.send(shim::RegionReply{.size = size_of(manifest)});
  for (std::uint32_t part = 0; part < count_parts(size_of(manifest)); ++part) {
    // Its parts may move meanwhile.
    survey = catalog_.survey(kThorough);
    const auto region = survey.contents->regions.find(manifest.id());
    if (region == survey.contents->regions.end() || region->second.is_removed) {
      throw Failure(ENOENT, R"(the region "{}" was removed while it was being read)", name());
    }
    if (!region->second.is_authentic) throw Failure(ENOKEY, "{}", survey.key_note);
    const std::string plain = read_plain(survey, region->second, part, asker_);
    talk_.send_content(std::as_bytes(std::span(plain)));
  }
  talk_.send(shim::RegionReply{});
}

void Session::list() {
  const Survey survey = catalog_.survey(kThorough);
  survey.require_a_node();
  for (const auto& [id, region] : survey.contents->regions) {
    if (may_read(region.manifest, asker_)) talk_.send(facts_of(survey, region));
  }
  shim::RegionReply end;
  end.reason.assign(survey.contents->problem);
  talk_.send(end);
}

void Session::remove() {
  const Survey survey = catalog_.survey(kThorough);
  const Region& region = survey.find(name());
  if (!may_remove(region.manifest, asker_)) {
    throw Failure(EPERM, R"(the region "{}" belongs to user {}; only they or root may remove it)",
                  name(), region.manifest.owner_user());
  }
  v1::RemoveRequest request = removal_of(region.manifest, survey.key);
  *request.mutable_asker() = to_message(asker_);
  bool is_removed = false;
  for (const std::uint32_t node : region.nodes)
    is_removed |= survey.nodes[node].client->attempt(&Calls::Remove, request);
  // For the reason.
  if (!is_removed) survey.nodes[region.nodes.front()].client->call(&Calls::Remove, request);
  log::info(R"(user {} removed the region "{}")", asker_.user, name());
  catalog_.survey(kThorough);
  talk_.send(shim::RegionReply{});
}

void Session::open() {
  const shim::Token token = request_.token;
  if (token[0] % Worker::kMost >= Worker::kFirstTenant) {
    throw Failure(ENOTSUP, "regions are on the host's nodes, and this job has its own");
  }
  Worker& worker = pool_.worker_of(token);
  // First, since the token is all that admits a stranger.
  ask(worker, [token](Worker::Parts& parts) { process_in(parts, token); });
  std::random_device source;
  const std::uint64_t ticket = std::uniform_int_distribution<std::uint64_t>()(source);
  const std::shared_ptr<void> withdrawal(nullptr, [&](void*) {
    worker.call(
        [token, ticket](Worker::Parts& parts) { process_in(parts, token).withdraw_offer(ticket); });
  });
  offer(worker, ticket);
  talk_.receive(5min);
}

void Session::offer(Worker& worker, std::uint64_t ticket) {
  const Survey survey = catalog_.survey(kThorough);
  const Region& region = survey.find_readable(name(), asker_);
  const Account& account = pool_.accounts().of({caller_.user, caller_.pod});
  const Pages held = ask(worker, [user = asker_.user](Worker::Parts& parts) {
    return parts.store->borrowed_by(user);
  });
  if ((held + to_pages(region.size())).count * kStateOfPage > account.room(Resource::state_bytes)) {
    throw Failure(ENOMEM, "{}", account.describe_limit(Resource::state_bytes));
  }
  Origin origin{.region = region.id(),
                .secret = survey.key.value().secret_of(region.manifest.id()),
                .asker = asker_};
  std::vector<Slot> awaited;
  for (std::uint32_t part = 0; part < region.parts.size(); ++part) {
    origin.first = region.layout(part).first;
    origin.size = region.layout(part).pages;
    const auto borrow = [origin, ticket, token = request_.token,
                         tags = read_tags(survey, region, part, asker_)](Worker::Parts& parts) {
      Process& process = process_in(parts, token);
      if (process.record.key == KeyId::secret) process.mirror.edit()->key = parts.store->new_key();
      std::vector<SlotRun> runs = parts.store->borrow(origin, tags, process.record.key);
      process.offer(ticket, runs);
      return runs;
    };
    for (const SlotRun run : ask(worker, borrow)) awaited.push_back(run.first);
  }
  // Only a loan keeps a part when its region is removed.
  const auto keep_awaited = [&, token = request_.token] {
    return ask(worker, [token, slots = awaited](Worker::Parts& parts) mutable {
      process_in(parts, token);
      std::erase_if(slots, [&](Slot slot) {
        const NodeStore::Loan loan = parts.store->loan_of(slot);
        if (loan == NodeStore::Loan::refused) throw Failure(EIO, "no node lends all of the region");
        return loan == NodeStore::Loan::granted;
      });
      return slots;
    });
  };
  try {
    while (!(awaited = keep_awaited()).empty()) std::this_thread::sleep_for(1ms);
  } catch (const Failure&) {
    // It may have been removed, or have moved.
    const Survey now = catalog_.survey(kThorough);
    now.find_readable(name(), asker_);
    if (now.contents != survey.contents) throw Failure(EAGAIN, "the region has just changed");
    throw;
  }
  talk_.send(shim::RegionReply{.size = region.size(), .ticket = ticket});
}

}  // namespace far::shared
