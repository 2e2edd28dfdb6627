#pragma once

#include <set>

#include "client/shared/node_client.h"
#include "client/store/node_store.h"
#include "policies/part_repair.h"
#include "proto/manifest.h"
#include "proto/share_key.h"

namespace far::shared {

/// One of the host's nodes.
struct Member {
  bool has_answered() const { return listing != nullptr; }
  bool is_called(std::string_view name) const {
    return status.address == name || status.name == name;
  }
  bool is_leaving() const { return is_vacating || status.drained_here; }
  bool takes_parts() const {
    return has_answered() && status.is_common && !status.name.empty() && !is_leaving();
  }

  NodeStatus status;
  std::shared_ptr<const NodeClient> client;
  std::shared_ptr<const v1::Listing> listing;
  /// Why it has not answered.
  std::string problem;
  Bytes free;
  bool is_vacating = false;
};

/// What all the nodes together have of one region. A node is a place in Survey::nodes.
struct Region {
  struct Copy {
    std::uint32_t node = 0;
    bool is_good = false;
  };
  struct Part {
    std::size_t good_copies() const {
      return static_cast<std::size_t>(std::ranges::count(copies, true, &Copy::is_good));
    }

    std::vector<Copy> copies;
    bool is_borrowed = false;
  };

  RegionId id() const;
  Bytes size() const { return size_of(manifest); }
  PartLayout layout(std::uint32_t part) const { return {size(), part}; }
  bool is_whole() const {
    return std::ranges::none_of(parts, [](const Part& part) { return part.copies.empty(); });
  }

  v1::SignedManifest stored;
  v1::Manifest manifest;
  /// It is sealed, and signed with this host's share key.
  bool is_authentic = false;
  bool is_own = false;
  bool is_removed = false;
  /// The nodes on which it is not removed, and those of them on which it is a draft.
  std::vector<std::uint32_t> nodes;
  std::vector<std::uint32_t> drafts;
  std::vector<Part> parts;
};

/// The nodes' listings, merged.
struct Contents {
  static Contents of(std::span<const Member> nodes, const std::optional<ShareKey>& key);
  RegionHolders holders(std::span<const Member> nodes) const;

  std::map<std::string, Region> regions;
  /// Of regions that do not admit this host.
  std::set<std::string> closed_names;
  /// Why some manifest could not be read.
  std::string problem;
};

/// The pool's regions at one moment.
struct Survey {
  /// The one that has this name now. Throws Failure.
  const Region& find(std::string_view name) const;
  /// The same if it is sealed and whole, and the asker may read it.
  const Region& find_readable(std::string_view name, const Asker& asker) const;
  void require_a_node() const;
  /// How many copies each part should have. A node that is down still counts.
  std::size_t replicas_of(const v1::Manifest& manifest) const;
  Candidate candidate(std::uint32_t node) const;
  std::vector<Candidate> candidates_with(Bytes room) const;
  PartRepair plan(const Region& region, std::uint32_t part) const;
  /// Why the regions could not all be moved off the nodes with this address or name.
  std::optional<std::string> why_not_drain(std::string_view node) const;

  std::vector<Member> nodes;
  std::shared_ptr<const Contents> contents;
  std::optional<ShareKey> key;
  /// Where the key is, or why there is none.
  std::string key_note;
};

/// An operator's. With no key, other hosts will not take the removal to a node that misses it.
v1::RemoveRequest removal_of(const v1::Manifest& manifest, const std::optional<ShareKey>& key);
/// What by_rendezvous() takes.
std::uint64_t seed_of(const v1::Manifest& manifest, std::uint32_t part);

}  // namespace far::shared
