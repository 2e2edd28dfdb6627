#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "memnode/lease_table.h"
#include "proto/manifest.h"

namespace far::memnode {

/// The shared regions on this node: proto/regions.proto says what each call does. Any thread may
/// call it, and a request that is not granted throws Refusal. `host` is the caller.
class RegionTable {
 public:
  /// What is staged, and a new part of a removed region, lasts so long unless it is used.
  static constexpr std::chrono::seconds kPatience{15};
  static constexpr std::size_t kMostRegionsOfHost = 1024;
  static constexpr Bytes kMostManifestBytes = mib(128);
  static constexpr std::size_t kMostTombstones = 4096;

  explicit RegionTable(LeaseTable& leases) : leases_(leases) {}

  v1::Listing list(const std::string& host, std::uint64_t known_version) const;
  void stage(const std::string& host, const v1::StageRequest& request);
  void write(const std::string& host, const v1::WriteRequest& request);
  void seal(const std::string& host, const v1::SignedManifest& sealed);
  void abort(const std::string& host, const std::string& id, std::uint32_t part);
  std::string read(const std::string& host, const v1::ReadRequest& request);
  /// Returns whether the part is intact.
  bool check(const std::string& host, const std::string& id, std::uint32_t part);
  void retire(const std::string& host, const std::string& id, std::uint32_t part);
  void drop(const std::string& host, const std::string& id, std::uint32_t part);
  void remove(const std::string& host, const v1::RemoveRequest& request);
  void set_vacating(bool vacating);

  /// The pages stay for as long as the result does. They lie in one part.
  SlabMemory pages_for(const std::string& host, const shared::Asker& asker, const std::string& id,
                       Pages first, Pages count);

  /// Frees what, with `elapsed` more, has been left alone for too long.
  void age(Duration elapsed);
  std::uint64_t version() const { return version_; }

 private:
  struct Part {
    /// Each loan has a copy of its owner.
    SlabMemory memory;
    bool is_good = true;
    /// As last listed.
    bool is_borrowed = false;
    /// How much longer it waits for a reader, in a removed region.
    Duration grace{};

    bool has_loans() const { return memory.owner.use_count() > 1; }
  };
  struct StagedPart {
    SlabMemory memory;
    std::string writer;
    Bytes filled;
    shared::Sha256 hashing;
    /// Empty until it is full.
    std::string hash;
    Duration silence{};
  };
  struct Region {
    v1::SignedManifest stored;
    v1::Manifest manifest;
    /// The host that brought it here. A manifest could name any owner.
    std::string payer;
    bool is_removed = false;
    Duration silence{};
    std::map<std::uint32_t, Part> parts;
    std::map<std::uint32_t, StagedPart> staged;

    bool is_draft() const { return shared::is_draft(manifest); }
    shared::PartLayout layout(std::uint32_t part) const {
      return {shared::size_of(manifest), part};
    }
  };

  bool is_vacating() const { return vacating_ || leases_.state().draining; }
  Region& find(const std::string& host, const std::string& id);
  static Part& find(Region& region, std::uint32_t part);
  static void require_reader(const Region& region, const shared::Asker& asker);
  void check_newcomer(const Region& newcomer) const;
  void add_staged(Region& region, const std::string& host, const v1::StageRequest& request);
  /// Returns whether nothing is left of it.
  bool sweep(Region& region, Duration elapsed);
  void note_change();

  LeaseTable& leases_;
  mutable std::mutex mutex_;
  std::map<std::string, Region> regions_;
  std::deque<v1::Tombstone> tombstones_;
  bool vacating_ = false;
  bool was_draining_ = false;
  std::atomic<std::uint64_t> version_ = 0;
};

}  // namespace far::memnode
