#include "client/shared/service.h"

#include "client/shared/session.h"

namespace far::shared {

Service::Service(WorkerPool& pool, const StoreOptions& store, const std::filesystem::path& key_file)
    : pool_(pool),
      catalog_({.store = store,
                .key_file = key_file,
                .nodes = [this] { return ask_for_nodes(); },
                .on_change = [this](const Survey& survey) { on_change(survey); }}) {}

std::vector<NodeStatus> Service::ask_for_nodes() {
  return ask(pool_.workers().shared.front(),
             [](Worker::Parts& parts) { return parts.store->status().nodes; });
}

void Service::on_change(const Survey& survey) {
  const auto holders =
      std::make_shared<const RegionHolders>(survey.contents->holders(survey.nodes));
  for (Worker& worker : pool_.workers().shared)
    worker.call([holders](Worker::Parts& parts) { parts.store->set_holders(holders); });

  std::map<Account*, Pages> owned;
  for (const auto& [id, region] : survey.contents->regions) {
    if (!region.is_own || !region.is_authentic) continue;
    const Owner owner{region.manifest.owner_user(),
                      region.manifest.owner_in_pod() ? Pod{1} : Pod::host};
    Account& account = pool_.accounts().of(owner);
    owned[&account] += to_pages(region.size());
    bills_.try_emplace(&account, account);
  }
  for (auto& [account, bill] : bills_) bill.set(Resource::remote_pages, owned[account].count);
}

void Service::admit(Caller caller) {
  if (threads_.start(caller,
                     [this](Conversation& talk) { Session(talk, pool_, catalog_).serve(); }))
    return;
  Session::refuse(
      caller.socket,
      Failure(EAGAIN,
              "fard serves {} requests about regions for each user, and {} in all; try again",
              ConversationThreads::kMostOfUser, ConversationThreads::kMost));
}

void Service::undo_drain(const std::string& node) {
  v1::VacateRequest request;
  request.set_undo(true);
  for (const Member& member : catalog_.survey(Catalog::Effort::thorough).nodes) {
    if (member.is_called(node) && member.is_vacating)
      member.client->attempt(&Calls::Vacate, request);
  }
}

std::optional<std::string> Service::why_not_drain(const std::string& node) {
  return catalog_.survey(Catalog::Effort::thorough).why_not_drain(node);
}

}  // namespace far::shared
