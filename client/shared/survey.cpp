#include "client/shared/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "base/text.h"

namespace far::shared {
namespace {

/// Where nodes have different manifests under one id, the highest counts.
int standing_of(const Region& region) {
  return region.is_authentic ? 2 : is_draft(region.manifest) ? 0 : 1;
}

/// Throws Error.
Region read_region(const v1::ListedRegion& listed, const std::optional<ShareKey>& key) {
  Region region{.stored = listed.manifest(),
                .manifest = parse_manifest(listed.manifest().manifest()),
                .is_removed = true};
  region.is_authentic = key && !is_draft(region.manifest) &&
                        key->sign_manifest(region.stored.manifest()) == region.stored.signature();
  region.parts.resize(count_parts(region.size()));
  return region;
}

void add_node(Region& region, const v1::ListedRegion& listed, const Member& node,
              std::uint32_t number) {
  if (!listed.removed()) {
    region.is_removed = false;
    region.nodes.push_back(number);
    if (!listed.sealed()) region.drafts.push_back(number);
  }
  if (listed.manifest().manifest() != region.stored.manifest()) return;
  region.is_own = region.is_own || region.manifest.owner_host() == node.listing->host();
  const auto add_copy = [&](std::uint32_t part, bool is_good) {
    if (part >= region.parts.size()) return;
    std::vector<Region::Copy>& copies = region.parts[part].copies;
    if (copies.empty() || copies.back().node != number) copies.push_back({number, is_good});
  };
  for (const std::uint32_t part : listed.good_parts()) add_copy(part, !node.is_vacating);
  for (const std::uint32_t part : listed.other_parts()) add_copy(part, false);
  for (const std::uint32_t part : listed.borrowed_parts()) {
    if (part < region.parts.size()) region.parts[part].is_borrowed = true;
  }
}

}  // namespace

RegionId Region::id() const {
  RegionId bytes;
  std::memcpy(bytes.data(), manifest.id().data(), bytes.size());
  return bytes;
}

std::uint64_t seed_of(const v1::Manifest& manifest, std::uint32_t part) {
  std::uint64_t seed = 0;
  std::memcpy(&seed, manifest.id().data(), sizeof seed);
  return seed + part;
}

v1::RemoveRequest removal_of(const v1::Manifest& manifest, const std::optional<ShareKey>& key) {
  v1::RemoveRequest removal;
  removal.mutable_tombstone()->set_id(manifest.id());
  if (key) removal.mutable_tombstone()->set_signature(key->sign_removal(manifest.id()));
  removal.mutable_asker()->set_is_operator(true);
  return removal;
}

Contents Contents::of(std::span<const Member> nodes, const std::optional<ShareKey>& key) {
  Contents contents;
  std::vector<std::tuple<std::string, const v1::ListedRegion*, std::uint32_t>> entries;
  for (std::uint32_t number = 0; number < nodes.size(); ++number) {
    if (!nodes[number].has_answered()) continue;
    const v1::Listing& listing = *nodes[number].listing;
    contents.closed_names.insert(listing.closed_names().begin(), listing.closed_names().end());
    for (const v1::ListedRegion& listed : listing.regions()) {
      try {
        Region region = read_region(listed, key);
        const std::string id = region.manifest.id();
        entries.emplace_back(id, &listed, number);
        const auto [known, is_new] = contents.regions.try_emplace(id, region);
        if (standing_of(region) > standing_of(known->second)) known->second = std::move(region);
      } catch (const Error& error) {
        contents.problem = error.what();
      }
    }
  }
  for (const auto& [id, listed, number] : entries)
    add_node(contents.regions.at(id), *listed, nodes[number], number);
  for (const Member& node : nodes) {
    if (!node.has_answered() || !key) continue;
    for (const v1::Tombstone& tombstone : node.listing->tombstones()) {
      const auto found = contents.regions.find(tombstone.id());
      if (found != contents.regions.end() &&
          tombstone.signature() == key->sign_removal(tombstone.id()))
        found->second.is_removed = true;
    }
  }
  return contents;
}

RegionHolders Contents::holders(std::span<const Member> nodes) const {
  RegionHolders all;
  for (const Member& node : nodes) {
    if (node.has_answered()) all.answered.insert(node.status.address);
  }
  for (const auto& [id, region] : regions) {
    auto& parts = all.parts[region.id()];
    for (const Region::Part& part : region.parts) {
      std::vector<PartHolder>& found = parts.emplace_back();
      for (const Region::Copy& copy : part.copies)
        found.push_back({nodes[copy.node].status.address, copy.is_good});
    }
  }
  return all;
}

void Survey::require_a_node() const {
  if (std::ranges::any_of(nodes, &Member::has_answered)) return;
  std::vector<std::string> problems;
  for (const Member& node : nodes) problems.push_back(node.problem);
  throw Failure(EIO, "no memory node answers: {}", fmt::join(problems, "; "));
}

const Region& Survey::find(std::string_view name) const {
  // Hosts that reached no node in common may each have taken the name.
  const auto rank = [](const Region& region) {
    return std::pair(standing_of(region), region.manifest.created());
  };
  const Region* best = nullptr;
  for (const auto& [id, region] : contents->regions) {
    if (region.is_removed || region.manifest.name() != name) continue;
    if (best == nullptr || rank(region) > rank(*best)) best = &region;
  }
  if (best != nullptr) return *best;
  if (contents->closed_names.contains(std::string(name))) {
    throw Failure(EACCES, R"(the owner of the region "{}" has not admitted this host)", name);
  }
  require_a_node();
  throw Failure(ENOENT, R"(there is no region "{}"; far share list shows them{}{})", name,
                contents->problem.empty() ? "" : ", but ", contents->problem);
}

const Region& Survey::find_readable(std::string_view name, const Asker& asker) const {
  const Region& region = find(name);
  if (!may_read(region.manifest, asker)) {
    throw Failure(EACCES, R"(the owner of the region "{}" has not admitted user {}{})", name,
                  asker.user, asker.in_pod ? " in a pod" : "");
  }
  if (is_draft(region.manifest) || (!region.is_whole() && !region.drafts.empty())) {
    throw Failure(EBUSY, R"(the region "{}" is not sealed: its writer has yet to finish)", name);
  }
  if (!region.is_authentic) {
    throw Failure(ENOKEY,
                  R"(the region "{}" needs the share key of host {}, and {}; copy that key here)",
                  name, printable(region.manifest.owner_host()), key_note);
  }
  if (!region.is_whole()) {
    throw Failure(EIO, R"(some of the region "{}" is on no node that answers)", name);
  }
  return region;
}

std::size_t Survey::replicas_of(const v1::Manifest& manifest) const {
  if (manifest.replicas() != kAutoReplicas) return manifest.replicas();
  const auto counts = [](const Member& node) {
    return !node.is_leaving() && (!node.has_answered() || node.status.is_common);
  };
  return std::ranges::count_if(nodes, counts) > 1 ? 2 : 1;
}

Candidate Survey::candidate(std::uint32_t node) const {
  const NodeStatus& status = nodes[node].status;
  return {node, status.identity, status.zone, nodes[node].free, status.file_backed};
}

std::vector<Candidate> Survey::candidates_with(Bytes room) const {
  std::vector<Candidate> found;
  for (std::uint32_t node = 0; node < nodes.size(); ++node) {
    if (nodes[node].takes_parts() && nodes[node].free >= room) found.push_back(candidate(node));
  }
  return found;
}

PartRepair Survey::plan(const Region& region, std::uint32_t part) const {
  std::vector<PartCopy> copies;
  for (const Region::Copy& copy : region.parts[part].copies)
    copies.push_back({candidate(copy.node), copy.is_good && nodes[copy.node].takes_parts()});
  PartRepair repair =
      plan_repair(seed_of(region.manifest, part), copies,
                  candidates_with(region.layout(part).room()), replicas_of(region.manifest));
  // A node that this host no longer uses may be one that other hosts count on.
  std::erase_if(repair.drop, [&](std::uint32_t node) {
    return !nodes[node].takes_parts() && !nodes[node].is_leaving();
  });
  return repair;
}

std::optional<std::string> Survey::why_not_drain(std::string_view node) const {
  Survey after = *this;
  for (Member& member : after.nodes) {
    if (member.is_called(node)) member.is_vacating = true;
  }
  const auto is_moving = [&](const Region::Copy& copy) {
    return after.nodes[copy.node].is_vacating && !nodes[copy.node].is_vacating;
  };
  Bytes homeless;
  for (const auto& [id, region] : contents->regions) {
    for (std::uint32_t part = 0; part < region.parts.size(); ++part) {
      if (std::ranges::none_of(region.parts[part].copies, is_moving)) continue;
      const PartRepair repair = after.plan(region, part);
      if (repair.copy_to) after.nodes[*repair.copy_to].free -= region.layout(part).room();
      if (repair.empty()) homeless += region.layout(part).room();
    }
  }
  if (homeless == Bytes{}) return std::nullopt;
  return fmt::format(
      "the other nodes lack room for {} of its shared regions; add a node, or remove a region",
      format_size(homeless));
}

}  // namespace far::shared
