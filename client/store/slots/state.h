#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "client/store/node_store.h"
#include "client/store/slots/digest_keys.h"
#include "client/store/slots/page_cipher.h"
#include "client/store/slots/tag_link.h"
#include "client/store/state_file.h"
#include "transport/link.h"

namespace far::store {

using NodeIndex = std::uint16_t;

/// A slot's number divided by the slab size. Zero is never used, so that no slot is Slot::none.
using SlabIndex = std::uint32_t;

inline constexpr std::size_t kMostNodes = 512;
/// Room for every replica, and for as many again that are on their way in or out.
inline constexpr std::size_t kMostCopies = 2 * kMostReplicas;

struct NodeRecord {
  std::array<char, 80> address;
  std::uint64_t session;
  transport::Secret secret;
  /// Covers the fields above. Zero marks a free record.
  std::uint64_t check;
  std::uint64_t epoch;
  /// The incarnation that an operator asked to drain.
  std::uint64_t drained;
};

/// A `partial` copy may lack some pages, and still be the only one to have others.
enum class CopyState : std::uint8_t { absent, partial, complete };

struct CopyRecord {
  transport::SlabKey key;
  std::uint32_t check;
  NodeIndex node;
  std::uint8_t has_rdma_key;
  CopyState state;
};

struct SlabRecord {
  std::uint64_t live;
  std::array<CopyRecord, kMostCopies> copies;
  /// Zero unless its copies are borrowed from a shared region. It covers `origin`.
  std::uint64_t origin_check;
  Origin origin;
};

/// What a store keeps in its directory. The daemon may die between any two instructions, so each
/// record is written first and then published by a single store.
class State {
 public:
  /// Throws Error if the files are damaged or of another version.
  State(const StoreOptions& options, const Random& random);

  Pages slab_pages() const { return Pages{root_->fixed.slab_pages}; }
  const KeySecret& key_secret() const { return root_->fixed.key_secret; }
  KeyId new_key();
  std::uint64_t new_slab_id() { return ++root_->last_slab_id; }

  std::span<NodeRecord> nodes() const { return root_->nodes; }
  static void publish_node(NodeRecord& record, std::string_view address, const Random& random);

  SlabIndex slab_count() const { return static_cast<SlabIndex>(root_->slab_count); }
  /// Makes room for one more slab, and its part of each table.
  Status add_slab();
  SlabRecord& slab(SlabIndex index) const { return body<SlabRecord>(slabs_)[index]; }
  const SlabRecord& slab_of(Slot slot) const {
    return slab(static_cast<SlabIndex>(slot) >> std::countr_zero(root_->fixed.slab_pages));
  }
  /// With no `origin`, the slab is the store's own.
  static void publish_slab(SlabRecord& record, const Origin* origin);
  static void publish_copy(CopyRecord& record, const CopyRecord& content);
  Digest& digest(Slot slot) const { return body<Digest>(digests_)[static_cast<std::size_t>(slot)]; }

  /// Only once the store has had to encrypt, since they more than double the tables.
  bool has_seals() const { return seals_.has_value(); }
  /// Makes them if there are none. Throws Error, and then there still are none.
  void open_seals(const Random& random);
  Keyring& keyring() const { return root_->keyring; }
  Seal& seal(Slot slot) const { return first_seal_[static_cast<std::size_t>(slot)]; }

  /// Only once the store has been given short lines.
  bool has_links() const { return first_link_ != nullptr; }
  /// As open_seals().
  void open_links();
  const TagLink& link(Slot slot) const { return first_link_[static_cast<std::size_t>(slot)]; }
  void publish_link(Slot slot, TagLink link);

  /// The slot whose page each buffer holds.
  std::span<Slot> buffer_slots() const {
    return {body<Slot>(buffer_slots_), root_->fixed.buffer_pages};
  }
  std::span<std::byte> buffers() const {
    return {body<std::byte>(buffers_), root_->fixed.buffer_pages * kPageSize};
  }

 private:
  /// Starts the first page of each file.
  struct Label {
    std::uint64_t magic;
    std::uint64_t version;
    std::uint64_t store;
  };
  struct Fixed {
    KeySecret key_secret;
    std::uint64_t slab_pages;
    std::uint64_t buffer_pages;
  };
  struct Root {
    Fixed fixed;
    std::uint64_t check;
    std::uint64_t slab_count;
    std::uint64_t last_slab_id;
    std::uint64_t last_key;
    std::array<NodeRecord, kMostNodes> nodes;
    Keyring keyring;
    /// Covers the keyring's secret. Zero until there are seals.
    std::uint64_t keyring_check;
    std::uint64_t has_links;
  };

  template <typename T>
  static T* body(const MappedFile& file) {
    return reinterpret_cast<T*>(file.elements<std::byte>().data() + kPageSize);
  }
  static Label& label(const MappedFile& file) { return *file.elements<Label>().data(); }

  void create(const StoreOptions& options, const Random& random);
  std::uint64_t slot_count() const { return root_->slab_count * slab_pages().count; }
  /// Gives a table that is made on first use its size, its label and zeros.
  void start_table(MappedFile& file, std::uint64_t body_size) const;
  void drop_unsound_links();
  void check_file(const MappedFile& file, std::string_view name, std::uint64_t body_size) const;
  void check_files() const;
  void check_records() const;
  [[noreturn]] void refuse(std::string_view name, std::string_view cause) const;

  std::filesystem::path directory_;
  MappedFile root_file_;
  MappedFile slabs_;
  MappedFile digests_;
  MappedFile buffer_slots_;
  MappedFile buffers_;
  Root* root_;
  std::optional<MappedFile> seals_;
  Seal* first_seal_ = nullptr;
  std::optional<MappedFile> links_;
  TagLink* first_link_ = nullptr;
};

}  // namespace far::store
