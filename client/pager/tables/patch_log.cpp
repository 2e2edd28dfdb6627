#include "client/pager/tables/patch_log.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>

namespace far {
namespace {

constexpr std::size_t kMostAliases = UINT32_MAX - PageStore::kSlotLimit;
constexpr std::size_t kAliasStep = 32768;
// An alias's place is its number.
constexpr std::uint64_t kHeadPlace = UINT64_MAX;
constexpr std::uint64_t kTailPlace = UINT64_MAX - 1;
constexpr std::uint64_t kSizePlace = UINT64_MAX - 2;

/// After the header's page, the ring, and room for its last patch to run on.
std::size_t aliases_offset(std::size_t ring) { return kPageSize + ring + 2 * kPageSize; }

std::size_t share_of_file_system(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::uintmax_t whole = std::filesystem::space(path.parent_path(), ignored).capacity;
  return std::bit_floor(std::max<std::uintmax_t>(whole / 16, mib(1).count));
}

/// A value with its check, so that one store changes both.
std::uint64_t checked_word(std::uint32_t value, std::uint64_t place) {
  return (XXH3_64bits_withSeed(&value, sizeof value, place) | 1U) << 32U | value;
}

std::optional<std::uint32_t> value_of(std::uint64_t word, std::uint64_t place) {
  const auto value = static_cast<std::uint32_t>(word);
  return word == checked_word(value, place) ? std::optional(value) : std::nullopt;
}

std::uint64_t check_of(const PatchLog::Patch& patch, PatchLog::Position position) {
  return XXH3_64bits(&patch.alias, sizeof patch - sizeof patch.check + patch.length) + position;
}

}  // namespace

PatchLog::PatchLog(std::filesystem::path path, Bytes most)
    : path_(std::move(path)), most_(most.count) {
  if (path_.empty() || !std::filesystem::exists(path_)) return;
  open();
  if (take_over()) return;
  // An alias must never be trusted without its patches.
  std::filesystem::remove(path_);
  *this = PatchLog(path_, most);
}

void PatchLog::open() {
  file_.emplace(path_, Bytes{aliases_offset(most_) + kMostAliases * sizeof(std::uint64_t)});
}

bool PatchLog::take_over() {
  if (file_->size().count < sizeof(Header)) return false;
  const Header header = file_->elements<Header>().front();
  size_ = value_of(header.size, kSizePlace).value_or(0);
  if (size_ == 0 || size_ > most_ || file_->size().count < aliases_offset(size_)) return false;
  map_parts();
  head_ = static_cast<Position>(header.head);
  tail_ = static_cast<Position>(header.tail);
  age_ = header.age;
  return is_sound();
}

void PatchLog::map_parts() {
  header_ = file_->elements<Header>().data();
  ring_ = file_->elements<std::byte>().data() + kPageSize;
  aliases_ =
      file_->elements<std::uint64_t>().subspan(aliases_offset(size_) / sizeof(std::uint64_t));
}

bool PatchLog::is_sound() const {
  if (!value_of(header_->head, kHeadPlace) || !value_of(header_->tail, kTailPlace) ||
      used() > size_ || tail_ % alignof(Patch) != 0) {
    return false;
  }
  for (Position position = tail_; position != head_;) {
    const Patch* patch = read(position);
    if (patch == nullptr || patch->alias >= aliases_.size() ||
        room_for(patch->length) > Position{head_ - position}) {
      return false;
    }
    position += room_for(patch->length);
  }
  return true;
}

bool PatchLog::reserve(std::size_t aliases) {
  if (aliases <= aliases_.size()) return true;
  try {
    if (!file_) {
      size_ = std::min(most_, share_of_file_system(path_));
      open();
    }
  } catch (const Error&) {
    return false;
  }
  const Bytes length{aliases_offset(size_) + (aliases + kAliasStep) * sizeof(std::uint64_t)};
  if (!file_->leaves_room_at(length) || !file_->grow_to(length).ok()) return false;
  map_parts();
  commit(header_->head, head_, kHeadPlace);
  commit(header_->tail, tail_, kTailPlace);
  commit(header_->size, static_cast<std::uint32_t>(size_), kSizePlace);
  return true;
}

void PatchLog::commit(std::uint64_t& word, std::uint32_t value, std::uint64_t place) {
  header_->age = ++age_;
  order_stores();
  word = checked_word(value, place);
  order_stores();
}

std::optional<Slot> PatchLog::base_of(std::uint32_t alias) const {
  const auto base = alias < aliases_.size() ? value_of(aliases_[alias], alias) : std::nullopt;
  return base ? std::optional(Slot{*base}) : std::nullopt;
}

void PatchLog::set_base(std::uint32_t alias, Slot base) {
  commit(aliases_[alias], static_cast<std::uint32_t>(base), alias);
}

PatchLog::Position PatchLog::append(Patch patch, const std::byte* bytes) {
  const Position position = head_;
  Patch& stored = *at(position) = patch;
  std::memcpy(static_cast<void*>(&stored + 1), bytes, patch.length);
  stored.check = check_of(stored, position);
  commit(header_->head, head_ += room_for(patch.length), kHeadPlace);
  return position;
}

const PatchLog::Patch* PatchLog::read(Position position) const {
  const Patch& patch = *at(position);
  const bool is_intact = patch.offset + patch.span() <= kPageSize &&
                         patch.gap_after <= patch.length &&
                         patch.check == check_of(patch, position);
  return is_intact ? &patch : nullptr;
}

PatchLog::Position PatchLog::touch(Position position) const {
  const Patch& patch = *at(position & -Position{alignof(Patch)});
  __builtin_prefetch(patch.bytes() + kShortestLine.count - 1);
  return patch.previous;
}

void PatchLog::drop_before(Position position) {
  if (position != tail_) commit(header_->tail, tail_ = position, kTailPlace);
}

}  // namespace far
