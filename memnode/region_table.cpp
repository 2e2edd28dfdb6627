#include "memnode/region_table.h"

#include <cstring>
#include <random>

#include "base/log.h"
#include "base/text.h"

namespace far::memnode {
namespace {

using Cause = Refusal::Cause;

v1::Manifest parsed(const v1::SignedManifest& stored) {
  try {
    if (stored.signature().size() > shared::Sha256::kSize) throw Error("its signature is too long");
    return shared::parse_manifest(stored.manifest());
  } catch (const Error& error) {
    throw Refusal(Cause::malformed, error.what());
  }
}

}  // namespace

void RegionTable::note_change() {
  // From a random start, so that a host does not take a restarted node's for one that it knows.
  version_ = version_ == 0 ? std::uint64_t{std::random_device()()} << 32U | 1U : version_ + 1;
}

RegionTable::Region& RegionTable::find(const std::string& host, const std::string& id) {
  const auto found = regions_.find(id);
  if (found == regions_.end()) throw Refusal(Cause::absent, "the node does not have that region");
  if (found->second.payer != host && !shared::admits(found->second.manifest, host)) {
    throw Refusal(Cause::not_allowed, fmt::format("its owner has not admitted the host {}", host));
  }
  return found->second;
}

RegionTable::Part& RegionTable::find(Region& region, std::uint32_t part) {
  const auto found = region.parts.find(part);
  if (found == region.parts.end()) throw Refusal(Cause::absent, "the node does not have that part");
  return found->second;
}

void RegionTable::require_reader(const Region& region, const shared::Asker& asker) {
  if (shared::may_read(region.manifest, asker)) return;
  throw Refusal(Cause::not_allowed, fmt::format("its owner has not admitted user {}", asker.user));
}

v1::Listing RegionTable::list(const std::string& host, std::uint64_t known_version) const {
  const std::lock_guard lock(mutex_);
  v1::Listing listing;
  listing.set_version(version_);
  listing.set_host(host);
  listing.set_free_bytes(leases_.offer_to(host).free.count);
  listing.set_vacating(is_vacating());
  if (known_version == version_) return listing;
  for (const auto& [id, region] : regions_) {
    if (region.payer != host && !shared::admits(region.manifest, host)) {
      if (!region.is_removed) listing.add_closed_names(region.manifest.name());
      continue;
    }
    v1::ListedRegion& listed = *listing.add_regions();
    *listed.mutable_manifest() = region.stored;
    listed.set_sealed(!region.is_draft());
    listed.set_removed(region.is_removed);
    for (const auto& [number, part] : region.parts) {
      part.is_good ? listed.add_good_parts(number) : listed.add_other_parts(number);
      if (part.is_borrowed) listed.add_borrowed_parts(number);
    }
  }
  listing.mutable_tombstones()->Add(tombstones_.begin(), tombstones_.end());
  return listing;
}

void RegionTable::check_newcomer(const Region& newcomer) const {
  std::size_t of_host = 0;
  Bytes manifests{newcomer.stored.manifest().size()};
  for (const auto& [id, region] : regions_) {
    if (newcomer.is_draft() && !region.is_removed &&
        region.manifest.name() == newcomer.manifest.name()) {
      throw Refusal(Cause::taken, "the name is taken");
    }
    of_host += region.payer == newcomer.payer ? 1 : 0;
    // A draft has yet to get its hashes.
    manifests += Bytes{std::max<std::size_t>(
        region.stored.manifest().size(),
        shared::count_parts(shared::size_of(region.manifest)) * 2 * shared::Sha256::kSize)};
  }
  if (of_host >= kMostRegionsOfHost) {
    throw Refusal(Cause::no_room, fmt::format("a host may have {} regions", kMostRegionsOfHost));
  }
  if (manifests > kMostManifestBytes) {
    throw Refusal(Cause::no_room,
                  fmt::format("a node keeps {} of manifests", format_size(kMostManifestBytes)));
  }
}

void RegionTable::add_staged(Region& region, const std::string& host,
                             const v1::StageRequest& request) {
  std::map<std::uint32_t, StagedPart> added;
  for (const std::uint32_t number : request.parts()) {
    const shared::PartLayout layout = region.layout(number);
    if (layout.pages == Pages{}) throw Refusal(Cause::malformed, "the region has no such part");
    const auto held = region.parts.find(number);
    if (region.staged.contains(number) || (held != region.parts.end() && held->second.is_good)) {
      throw Refusal(Cause::taken, "the node has that part, or is getting it");
    }
    if (vacating_) throw Refusal(Cause::no_room, "the node is being drained");
    // A host plans a repair by the room that it has itself.
    const bool is_paid = leases_.offer_to(region.payer).free >= layout.room();
    added[number] = {.memory = leases_.allot(is_paid ? region.payer : host, layout.room()),
                     .writer = host};
  }
  region.staged.merge(added);
  region.silence = {};
}

void RegionTable::stage(const std::string& host, const v1::StageRequest& request) {
  Region newcomer{.stored = request.manifest(),
                  .manifest = parsed(request.manifest()),
                  .payer = host,
                  .is_removed = request.removed()};
  const std::string id = newcomer.manifest.id();
  const std::lock_guard lock(mutex_);
  if (regions_.contains(id) || request.is_renewal()) {
    Region& region = find(host, id);
    if (region.stored.manifest() != newcomer.stored.manifest() ||
        (region.is_draft() && region.payer != host)) {
      throw Refusal(Cause::taken, "the node has another manifest for that region");
    }
    return add_staged(region, host, request);
  }
  if (std::ranges::count(tombstones_, id, &v1::Tombstone::id) > 0) {
    if (newcomer.is_draft()) throw Refusal(Cause::absent, "the region was removed");
    newcomer.is_removed = true;
  }
  check_newcomer(newcomer);
  add_staged(newcomer, host, request);
  regions_.emplace(id, std::move(newcomer));
  note_change();
}

void RegionTable::write(const std::string& host, const v1::WriteRequest& request) {
  const std::lock_guard lock(mutex_);
  Region& region = find(host, request.id());
  const auto found = region.staged.find(request.part());
  if (found == region.staged.end() || found->second.writer != host) {
    throw Refusal(Cause::absent, "that part is not staged for this host");
  }
  StagedPart& staged = found->second;
  const std::string& content = request.content();
  const Bytes size = region.layout(request.part()).size();
  if (request.offset() != staged.filled.count || content.empty() ||
      Bytes{content.size()} > size - staged.filled) {
    throw Refusal(Cause::malformed, "a part is written in order, and up to its end");
  }
  std::memcpy(&staged.memory.bytes[staged.filled.count], content.data(), content.size());
  staged.hashing.add(content);
  staged.filled += Bytes{content.size()};
  staged.silence = region.silence = {};
  if (staged.filled < size) return;
  staged.hash = staged.hashing.finish();
  if (region.is_draft()) return;

  const auto whole = region.staged.extract(found);
  if (whole.mapped().hash != shared::hash_of_part(region.manifest, request.part())) {
    throw Refusal(Cause::malformed, "the part does not have the hash that its manifest gives");
  }
  region.parts[request.part()] = {.memory = whole.mapped().memory, .grace = kPatience};
  note_change();
}

void RegionTable::seal(const std::string& host, const v1::SignedManifest& sealed) {
  v1::Manifest manifest = parsed(sealed);
  const std::lock_guard lock(mutex_);
  Region& region = find(host, manifest.id());
  if (region.stored.manifest() == sealed.manifest() && !region.is_draft()) return;
  v1::Manifest as_draft = manifest;
  as_draft.clear_hashes();
  if (shared::is_draft(manifest) || as_draft.SerializeAsString() != region.stored.manifest()) {
    throw Refusal(Cause::malformed, "that is not the manifest of the draft");
  }
  for (const auto& [number, staged] : region.staged) {
    if (staged.hash != shared::hash_of_part(manifest, number)) {
      throw Refusal(Cause::malformed, fmt::format("part {} is unfinished or damaged", number));
    }
  }
  for (const auto& [number, staged] : region.staged) region.parts[number] = {staged.memory};
  region.staged.clear();
  region.stored = sealed;
  region.manifest = std::move(manifest);
  note_change();
  log::info(R"(host "{}" sealed the region "{}")", region.payer, region.manifest.name());
}

void RegionTable::abort(const std::string& host, const std::string& id, std::uint32_t part) {
  const std::lock_guard lock(mutex_);
  Region& region = find(host, id);
  std::erase_if(region.staged, [&](const auto& entry) {
    return entry.first == part && entry.second.writer == host;
  });
  if (!region.is_draft() || region.payer != host) return;
  regions_.erase(id);
  note_change();
}

std::string RegionTable::read(const std::string& host, const v1::ReadRequest& request) {
  const std::lock_guard lock(mutex_);
  Region& region = find(host, request.id());
  require_reader(region, shared::from_message(request.asker()));
  const Part& part = find(region, request.part());
  const Bytes rest = region.layout(request.part()).size().beyond(Bytes{request.offset()});
  if (request.size_bytes() == 0 ||
      Bytes{request.size_bytes()} > std::min(rest, shared::kLargestPiece)) {
    throw Refusal(Cause::malformed, "a read is of up to 1 MiB, inside its part");
  }
  return std::string(
      shared::as_text(part.memory.bytes.subspan(request.offset(), request.size_bytes())));
}

SlabMemory RegionTable::pages_for(const std::string& host, const shared::Asker& asker,
                                  const std::string& id, Pages first, Pages count) {
  const std::lock_guard lock(mutex_);
  Region& region = find(host, id);
  require_reader(region, asker);
  const auto number = static_cast<std::uint32_t>(first.count / shared::kPartPages.count);
  Part& part = find(region, number);
  const shared::PartLayout layout = region.layout(number);
  const Pages offset = first - layout.first;
  if (count == Pages{} || count > layout.pages.beyond(offset)) {
    throw Refusal(Cause::malformed, "a loan is of pages in one part");
  }
  part.grace = {};
  return {part.memory.bytes.subspan(to_bytes(offset).count, to_bytes(count).count),
          part.memory.owner};
}

bool RegionTable::check(const std::string& host, const std::string& id, std::uint32_t number) {
  std::unique_lock lock(mutex_);
  Region& region = find(host, id);
  const SlabMemory memory = find(region, number).memory;
  const std::string wanted(shared::hash_of_part(region.manifest, number));
  const std::string name = region.manifest.name();
  const Bytes size = region.layout(number).size();
  lock.unlock();
  if (shared::Sha256::of(shared::as_text(memory.bytes.first(size.count))) == wanted) return true;
  lock.lock();
  Part& part = find(find(host, id), number);
  if (part.memory.bytes.data() == memory.bytes.data() && std::exchange(part.is_good, false)) {
    log::warning(R"(part {} of the region "{}" is damaged here)", number, name);
    note_change();
  }
  return false;
}

void RegionTable::retire(const std::string& host, const std::string& id, std::uint32_t part) {
  const std::lock_guard lock(mutex_);
  find(find(host, id), part).is_good = false;
  note_change();
}

void RegionTable::drop(const std::string& host, const std::string& id, std::uint32_t part) {
  const std::lock_guard lock(mutex_);
  Region& region = find(host, id);
  if (find(region, part).is_good && !is_vacating()) {
    throw Refusal(Cause::not_allowed, "that part is good, and the node is not being drained");
  }
  region.parts.erase(part);
  note_change();
}

void RegionTable::remove(const std::string& host, const v1::RemoveRequest& request) {
  const v1::Tombstone& tombstone = request.tombstone();
  const std::lock_guard lock(mutex_);
  Region& region = find(host, tombstone.id());
  if (!shared::may_remove(region.manifest, shared::from_message(request.asker()))) {
    throw Refusal(Cause::not_allowed, "only its owner, or a host's root, may remove a region");
  }
  if (std::exchange(region.is_removed, true)) return;
  log::info(R"(host "{}" removed the region "{}")", host, region.manifest.name());
  v1::Tombstone& kept = tombstones_.emplace_back();
  kept.set_id(tombstone.id());
  kept.set_signature(tombstone.signature().substr(0, shared::Sha256::kSize));
  if (tombstones_.size() > kMostTombstones) tombstones_.pop_front();
  region.staged.clear();
  for (auto& [number, part] : region.parts) part.grace = {};
  if (sweep(region, {})) regions_.erase(tombstone.id());
  note_change();
}

void RegionTable::set_vacating(bool vacating) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(vacating_, vacating) != vacating) note_change();
}

bool RegionTable::sweep(Region& region, Duration elapsed) {
  if (region.is_draft()) return (region.silence += elapsed) > kPatience || region.is_removed;
  for (auto& [number, staged] : region.staged) staged.silence += elapsed;
  std::erase_if(region.staged, [](const auto& entry) { return entry.second.silence > kPatience; });
  if (!region.is_removed) return false;
  for (auto& [number, part] : region.parts) {
    part.grace -= elapsed;
    if (std::exchange(part.is_borrowed, part.has_loans()) != part.has_loans()) note_change();
  }
  const auto is_unwanted = [](const auto& entry) {
    return !entry.second.is_borrowed && entry.second.grace <= Duration{};
  };
  if (std::erase_if(region.parts, is_unwanted) > 0) note_change();
  return region.parts.empty() && region.staged.empty();
}

void RegionTable::age(Duration elapsed) {
  const std::lock_guard lock(mutex_);
  for (auto next = regions_.begin(); next != regions_.end();) {
    const auto entry = next++;
    if (!sweep(entry->second, elapsed)) continue;
    regions_.erase(entry);
    note_change();
  }
  const bool is_draining = leases_.state().draining;
  if (std::exchange(was_draining_, is_draining) != is_draining && version_ != 0) note_change();
}

}  // namespace far::memnode
