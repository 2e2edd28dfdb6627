#include "client/store/slots/state.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>

#include "base/error.h"

namespace far::store {
namespace {

constexpr std::uint64_t kMagic = 0x65726f7473726166;  // "farstore"
constexpr std::uint64_t kMostSlots = PageStore::kSlotLimit;

Bytes with_label(std::uint64_t body_size) { return Bytes{kPageSize + body_size}; }

const std::filesystem::path& made(const std::filesystem::path& directory) {
  std::error_code failure;
  if (!directory.empty()) std::filesystem::create_directories(directory, failure);
  require(Status{failure.value()}, "create " + directory.string());
  return directory;
}

MappedFile open_file(const std::filesystem::path& directory, const char* name,
                     std::uint64_t largest_body) {
  return {directory.empty() ? directory : directory / name, with_label(largest_body)};
}

std::uint64_t check_of(const NodeRecord& record) {
  return XXH3_64bits(&record, offsetof(NodeRecord, check)) | 1U;
}

std::uint32_t check_of(const CopyRecord& record) {
  return static_cast<std::uint32_t>(
      XXH3_64bits_withSeed(&record.key.id, sizeof(record.key.id), record.node));
}

std::uint64_t check_of(const Origin& origin) { return XXH3_64bits(&origin, sizeof origin) | 1U; }

}  // namespace

State::State(const StoreOptions& options, const Random& random)
    : directory_(made(options.state_dir)),
      root_file_(open_file(directory_, "store", sizeof(Root))),
      slabs_(open_file(directory_, "slabs", kMostSlots / kChunkPages.count * sizeof(SlabRecord))),
      digests_(open_file(directory_, "digests", kMostSlots * sizeof(Digest))),
      buffer_slots_(open_file(directory_, "buffer-slots",
                              to_pages(StoreOptions::kLargestPart).count * sizeof(Slot))),
      buffers_(open_file(directory_, "buffers", StoreOptions::kLargestPart.count)),
      root_(body<Root>(root_file_)) {
  const bool labelled = root_file_.size() >= with_label(0) && label(root_file_).magic != 0;
  const bool had_slabs = slabs_.size() > with_label(0) || digests_.size() > with_label(0);
  if (!labelled && !had_slabs) create(options, random);
  check_files();
  check_records();
  if (root_->keyring_check != 0) open_seals(random);
  if (root_->has_links != 0) open_links();
}

void State::start_table(MappedFile& file, std::uint64_t body_size) const {
  require(file.grow_to(with_label(body_size)), "make room for state in " + directory_.string());
  std::ranges::fill(file.elements<std::byte>(), std::byte{});
  label(file) = label(root_file_);
}

void State::open_seals(const Random& random) {
  if (seals_) return;
  MappedFile file = open_file(directory_, "seals", kMostSlots * sizeof(Seal));
  const std::uint64_t size = slot_count() * sizeof(Seal);
  auto& secret = root_->keyring.secret;
  const auto check_of_secret = [&] { return XXH3_64bits(secret.data(), sizeof secret) | 1U; };
  if (root_->keyring_check == 0) {
    start_table(file, size);
    std::ranges::generate(secret, random);
    order_stores();
    root_->keyring_check = check_of_secret();
    order_stores();
  }
  if (root_->keyring_check != check_of_secret()) refuse("store", "its key is wrong");
  check_file(file, "seals", size);
  first_seal_ = body<Seal>(seals_.emplace(std::move(file)));
}

void State::open_links() {
  if (links_) return;
  MappedFile file = open_file(directory_, "links", kMostSlots * sizeof(TagLink));
  const std::uint64_t size = slot_count() * sizeof(TagLink);
  if (root_->has_links == 0) {
    start_table(file, size);
    order_stores();
    root_->has_links = 1;
    order_stores();
  }
  check_file(file, "links", size);
  first_link_ = body<TagLink>(links_.emplace(std::move(file)));
  drop_unsound_links();
}

/// A page that has lost its link can still be fetched whole.
void State::drop_unsound_links() {
  const std::uint64_t slab_pages = root_->fixed.slab_pages;
  for (std::uint64_t number = 0; number < slot_count(); ++number) {
    const auto slot = static_cast<Slot>(number);
    const TagLink found = link(slot);
    if (std::bit_cast<std::uint64_t>(found) == 0) continue;
    const bool same_slab = (static_cast<std::uint64_t>(found.tag_slot) ^ number) < slab_pages;
    if (!same_slab || !found.is_sound(slot)) publish_link(slot, {});
  }
}

void State::publish_link(Slot slot, TagLink link) {
  order_stores();
  std::atomic_ref(first_link_[static_cast<std::size_t>(slot)])
      .store(link, std::memory_order_relaxed);
  order_stores();
}

void State::create(const StoreOptions& options, const Random& random) {
  const Pages buffer_pages = to_pages(options.write_buffer);
  const Label fresh{.magic = kMagic, .version = kStateFormat, .store = random()};
  const auto prepare = [&](MappedFile& file, std::uint64_t body_size, std::uint64_t magic) {
    require(file.grow_to(with_label(body_size)), "make room for state in " + directory_.string());
    label(file) = {.magic = magic, .version = fresh.version, .store = fresh.store};
  };
  prepare(root_file_, sizeof(Root), 0);
  prepare(slabs_, 0, kMagic);
  prepare(digests_, 0, kMagic);
  prepare(buffer_slots_, buffer_pages.count * sizeof(Slot), kMagic);
  prepare(buffers_, to_bytes(buffer_pages).count, kMagic);

  std::memset(root_, 0, sizeof(Root));
  std::ranges::generate(root_->fixed.key_secret, random);
  root_->fixed.slab_pages = to_pages(options.slab_size).count;
  root_->fixed.buffer_pages = buffer_pages.count;
  root_->check = XXH3_64bits(&root_->fixed, sizeof(Fixed));
  order_stores();
  label(root_file_).magic = kMagic;
}

void State::refuse(std::string_view name, std::string_view cause) const {
  throw Error(
      "{} is damaged: {}; the pages that it describes cannot be recovered, so end the programs "
      "that use them and remove {}",
      (directory_ / name).string(), cause, directory_.string());
}

void State::check_file(const MappedFile& file, std::string_view name,
                       std::uint64_t body_size) const {
  if (file.size() < with_label(0)) refuse(name, "it is missing or cut short");
  if (label(file).magic != kMagic) refuse(name, "it is not a store's file");
  require_state_format(directory_ / name, label(file).version);
  if (label(file).store != label(root_file_).store) refuse(name, "it belongs to another store");
  if (file.size() < with_label(body_size)) refuse(name, "it is cut short");
}

void State::check_files() const {
  check_file(root_file_, "store", sizeof(Root));
  const Fixed& fixed = root_->fixed;
  if (root_->check != XXH3_64bits(&fixed, sizeof(Fixed))) refuse("store", "its checksum is wrong");
  if (root_->slab_count > kMostSlots / fixed.slab_pages) refuse("store", "it has too many slabs");
  check_file(slabs_, "slabs", root_->slab_count * sizeof(SlabRecord));
  check_file(digests_, "digests", root_->slab_count * fixed.slab_pages * sizeof(Digest));
  check_file(buffer_slots_, "buffer-slots", fixed.buffer_pages * sizeof(Slot));
  check_file(buffers_, "buffers", fixed.buffer_pages * kPageSize);
}

void State::check_records() const {
  for (const NodeRecord& node : nodes()) {
    if (node.check != 0 && node.check != check_of(node))
      refuse("store", "a node's record is wrong");
  }
  const auto sound = [&](const CopyRecord& copy) {
    return copy.state == CopyState::absent ||
           (copy.state <= CopyState::complete && copy.check == check_of(copy) &&
            copy.node < kMostNodes && nodes()[copy.node].check != 0 &&
            copy.key.id <= root_->last_slab_id);
  };
  const auto absent = [](const CopyRecord& copy) { return copy.state == CopyState::absent; };
  for (SlabIndex index = 0; index < slab_count(); ++index) {
    const SlabRecord& record = slab(index);
    const bool has_sound_origin =
        record.origin_check == 0 ||
        (record.origin_check == check_of(record.origin) && root_->keyring_check != 0);
    const bool good = record.live == 0 ? std::ranges::all_of(record.copies, absent)
                                       : record.live == 1 && index != 0 && has_sound_origin &&
                                             std::ranges::all_of(record.copies, sound);
    if (!good) refuse("slabs", fmt::format("the record of slab {} is wrong", index));
  }
  for (const Slot slot : buffer_slots()) {
    const std::uint64_t index = static_cast<std::uint64_t>(slot) / slab_pages().count;
    if (slot != Slot::none &&
        (index >= slab_count() || slab(static_cast<SlabIndex>(index)).live == 0)) {
      refuse("buffer-slots", "it names a slot that does not exist");
    }
  }
}

void State::publish_node(NodeRecord& record, std::string_view address, const Random& random) {
  record = {};
  address.copy(record.address.data(), record.address.size() - 1);
  record.session = random();
  for (std::uint8_t& byte : record.secret) byte = static_cast<std::uint8_t>(random());
  order_stores();
  record.check = check_of(record);
  order_stores();
}

KeyId State::new_key() {
  if (root_->last_key >= UINT32_MAX) return KeyId::secret;
  const auto key = static_cast<KeyId>(++root_->last_key);
  order_stores();
  return key;
}

Status State::add_slab() {
  const std::uint64_t count = root_->slab_count + 1;
  Status status = digests_.grow_to(with_label(count * slab_pages().count * sizeof(Digest)));
  if (status.ok() && seals_) {
    status = seals_->grow_to(with_label(count * slab_pages().count * sizeof(Seal)));
  }
  if (status.ok() && links_) {
    status = links_->grow_to(with_label(count * slab_pages().count * sizeof(TagLink)));
  }
  if (status.ok()) status = slabs_.grow_to(with_label(count * sizeof(SlabRecord)));
  if (status.ok()) root_->slab_count = count;
  order_stores();
  return status;
}

void State::publish_slab(SlabRecord& record, const Origin* origin) {
  record.origin = origin != nullptr ? *origin : Origin{};
  record.origin_check = origin != nullptr ? check_of(record.origin) : 0;
  order_stores();
  record.live = 1;
  order_stores();
}

void State::publish_copy(CopyRecord& record, const CopyRecord& content) {
  record.key = content.key;
  record.node = content.node;
  record.has_rdma_key = content.has_rdma_key;
  record.check = check_of(content);
  order_stores();
  record.state = content.state;
  order_stores();
}

}  // namespace far::store

void far::check_state_format(const std::filesystem::path& directory) {
  // Every version's label starts with these two words.
  std::array<std::uint64_t, 2> label{};
  std::ifstream(directory / "store").read(reinterpret_cast<char*>(label.data()), sizeof label);
  if (label[0] == store::kMagic) require_state_format(directory / "store", label[1]);
}
