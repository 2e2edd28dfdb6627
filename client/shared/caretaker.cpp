#include "client/shared/caretaker.h"

#include <pthread.h>

#include <condition_variable>

#include "base/log.h"
#include "client/shared/parts.h"

namespace far::shared {
namespace {

using namespace std::chrono_literals;

/// A node that is away may be back in a moment, and one that is back may go again.
constexpr Duration kGrace = 2s;
constexpr Duration kSurplusLasts = 5s;
constexpr Duration kOwnersLead = 2s;
constexpr Duration kRestAfterFailure = 10s;

bool is_wanted(const Region& region, const Region::Part& part) {
  return region.is_authentic && (!region.is_removed || part.is_borrowed);
}

}  // namespace

void Caretaker::run(const std::stop_token& stop) {
  ::pthread_setname_np(::pthread_self(), "far-regions");
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  while (!stop.stop_requested()) {
    try {
      tend_all();
    } catch (const std::exception& error) {
      log::debug("cannot tend the shared regions: {}", error.what());
    }
    if (std::exchange(has_acted_, false)) continue;
    never.wait_for(lock, stop, troubles_.empty() ? 1000ms : 250ms, [] { return false; });
  }
}

void Caretaker::tend_all() {
  using enum Catalog::Effort;
  const Survey survey = catalog_.survey(troubles_.empty() ? lazy : thorough);
  round_ends_ = Clock::now() + 1s;
  follow_drains(survey);
  std::map<PartName, Trouble> troubles;
  for (const auto& [id, region] : survey.contents->regions) {
    finish_changes(survey, region);
    const std::size_t replicas = survey.replicas_of(region.manifest);
    for (std::uint32_t number = 0; number < region.parts.size(); ++number) {
      const Region::Part& part = region.parts[number];
      const bool is_sound = part.copies.size() == replicas && part.good_copies() == replicas;
      if (is_sound || !is_wanted(region, part) || survey.plan(region, number).empty()) continue;
      const PartName name{id, number};
      const auto known = troubles_.find(name);
      if (known == troubles_.end()) {
        troubles[name].since = Clock::now();
      } else {
        tend(survey, region, number, troubles[name] = known->second);
      }
    }
  }
  troubles_ = std::move(troubles);
  report_health(survey);
}

/// The node is told, or other hosts would bring the parts back.
void Caretaker::follow_drains(const Survey& survey) {
  for (const Member& node : survey.nodes) {
    if (!node.has_answered() || node.listing->version() == 0) continue;
    const std::uint64_t identity = node.status.identity;
    v1::VacateRequest request;
    request.set_undo(!node.status.drained_here);
    if (node.status.drained_here) {
      drained_.insert(identity);
      if (!node.is_vacating) node.client->attempt(&Calls::Vacate, request);
    } else if (drained_.contains(identity) && node.client->attempt(&Calls::Vacate, request)) {
      drained_.erase(identity);
    }
  }
}

void Caretaker::finish_changes(const Survey& survey, const Region& region) {
  if (!region.is_authentic) return;
  if (!region.is_removed) {
    for (const std::uint32_t node : region.drafts)
      survey.nodes[node].client->attempt(&Calls::Seal, region.stored);
    return;
  }
  for (const std::uint32_t node : region.nodes)
    survey.nodes[node].client->attempt(&Calls::Remove, removal_of(region.manifest, survey.key));
}

void Caretaker::tend(const Survey& survey, const Region& region, std::uint32_t part,
                     Trouble& trouble) {
  const PartRepair repair = survey.plan(region, part);
  const v1::PartRequest request = part_request(region.manifest.id(), part);
  // Nodes are listed at different moments. Only a later round shows that the good copies outlasted
  // the marking of this one.
  const std::set<std::uint64_t> seen_before = std::exchange(trouble.droppable, {});
  for (const std::uint32_t number : repair.drop) {
    const Member& node = survey.nodes[number];
    const auto& copies = region.parts[part].copies;
    if (std::ranges::find(copies, number, &Region::Copy::node)->is_good) continue;
    trouble.droppable.insert(node.status.identity);
    if (seen_before.contains(node.status.identity) && Clock::now() < round_ends_)
      has_acted_ |= node.client->attempt(&Calls::Drop, request);
  }
  const Duration lasted = Clock::now() - trouble.since - (region.is_own ? 0s : kOwnersLead);
  if (Clock::now() > round_ends_) return;
  if (lasted > kSurplusLasts) {
    for (const std::uint32_t node : repair.retire)
      has_acted_ |= survey.nodes[node].client->attempt(&Calls::Retire, request);
  }
  const bool is_missing = region.parts[part].copies.size() < survey.replicas_of(region.manifest);
  if (repair.copy_to && lasted >= (is_missing ? kGrace : 0s) &&
      !copy(survey, region, part, survey.nodes[*repair.copy_to])) {
    trouble.since = Clock::now() + kRestAfterFailure;
  }
}

bool Caretaker::copy(const Survey& survey, const Region& region, std::uint32_t part,
                     const Member& target) {
  v1::StageRequest request;
  *request.mutable_manifest() = region.stored;
  request.add_parts(part);
  request.set_removed(region.is_removed);
  try {
    target.client->call(&Calls::Stage, request);
    write_to_part(*target.client, region.manifest.id(), part, {},
                  read_part(survey, region, part, {.is_operator = true}));
    has_acted_ = true;
  } catch (const Failure& failure) {
    // Another host is at it.
    if (failure.code == EEXIST) return true;
    target.client->attempt(&Calls::Abort, part_request(region.manifest.id(), part));
    if (std::exchange(last_failure_, failure.what()) != failure.what())
      log::warning(R"(cannot mend the region "{}": {})", region.manifest.name(), failure.what());
    return false;
  }
  return true;
}

void Caretaker::report_health(const Survey& survey) {
  const Region* degraded = nullptr;
  for (const auto& [id, region] : survey.contents->regions) {
    const auto is_short = [&, &region = region](const Region::Part& part) {
      return is_wanted(region, part) && part.good_copies() < survey.replicas_of(region.manifest);
    };
    if (region.drafts.empty() && std::ranges::any_of(region.parts, is_short)) degraded = &region;
  }
  if (std::exchange(was_degraded_, degraded != nullptr) == (degraded != nullptr)) return;
  if (degraded == nullptr) return log::info("every shared region has its replicas again");
  log::warning(R"(the region "{}" is short of replicas)", degraded->manifest.name());
}

}  // namespace far::shared
