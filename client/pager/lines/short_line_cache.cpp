#include "client/pager/lines/short_line_cache.h"

namespace far {
namespace {

using shim::Heat;
using shim::LineSets;

/// A tag of no line, which keeps its frame from looking empty.
constexpr std::uint64_t kTaken = 1;
constexpr auto kRelaxed = std::memory_order_relaxed;

shim::LineGeometry lay_out(const ShortLines& lines, std::uint64_t offset, std::uint64_t room) {
  shim::LineGeometry geometry{
      .line_shift = static_cast<std::uint32_t>(std::countr_zero(lines.size.count)),
      .ways = ways_of(lines),
      .frames = offset};
  // Each part starts at a chunk, so that it can have huge pages.
  geometry.most_sets = Bytes{room}.beyond(Bytes{3 * kChunkSize}).count /
                       (geometry.ways * (lines.size.count + sizeof(std::uint64_t) + 1));
  const auto extents = geometry.extents_of(geometry.most_sets);
  geometry.tags = geometry.frames + shim::in_whole_chunks(extents[0].length);
  geometry.heats = geometry.tags + shim::in_whole_chunks(extents[1].length);
  return geometry;
}

}  // namespace

ShortLineCache::ShortLineCache(AddressSpace& space, std::size_t section,
                               const SectionConfig& config, std::uint64_t offset,
                               std::uint64_t room)
    : space_(space),
      area_(*reinterpret_cast<shim::LineArea*>(space.line_area().data())),
      head_(area_.caches.at(section)),
      geometry_(lay_out(config.short_lines.value(), offset, room)),
      policy_(config.replace == "s3-fifo" ? Policy::s3_fifo
              : config.replace == "clock" ? Policy::clock
                                          : Policy::fifo),
      growth_asked_(head_.growth_asked) {
  head_.geometry = geometry_;
  shrink(0);
  head_.may_lag = 0;
}

Pages ShortLineCache::size_of(std::uint64_t sets) const {
  Pages size;
  for (const auto extent : geometry_.extents_of(sets)) size += to_pages(Bytes{extent.length});
  return size;
}

void ShortLineCache::publish(std::uint64_t sets) {
  sets_ = {area_, geometry_, sets};
  head_.sets.store(static_cast<std::uint32_t>(sets));
}

void ShortLineCache::ask_to_grow(std::uint64_t sets) {
  head_.growth_asked = growth_asked_ = ((growth_asked_ >> 32U) + 1) << 32U | sets;
}

bool ShortLineCache::try_to_grow() {
  if (head_.growth_done.load() != growth_asked_) return false;
  const std::uint64_t wanted = static_cast<std::uint32_t>(growth_asked_);
  const auto before = geometry_.extents_of(sets());
  const auto after = geometry_.extents_of(wanted);
  for (std::size_t part = 0; part < after.size(); ++part) {
    const auto whole = space_.line_area().subspan(after[part].offset, after[part].length);
    if (!space_.take_lines_memory(whole.subspan(before[part].length))) {
      return ask_to_grow(wanted), false;
    }
  }
  for (std::uint64_t set = sets(); set < wanted; ++set) split_into(set);
  publish(wanted);
  has_displaced_ = false;
  return true;
}

// A reader that looks in the old set meanwhile only misses.
void ShortLineCache::split_into(std::uint64_t set) {
  sets_ = {area_, geometry_, set + 1};
  const std::uint64_t source = set - std::bit_floor(set);
  for (std::uint64_t way = 0; way < sets_.ways(); ++way) {
    const std::uint64_t from = source * sets_.ways() + way;
    const std::uint64_t to = set * sets_.ways() + way;
    sets_.tag(to).store(0, kRelaxed);
    const std::uint64_t key = sets_.tag(from).load(kRelaxed) >> LineSets::kFillBits;
    if (key == 0 || sets_.set_of(key) != set) continue;
    fill(to, key, sets_.bytes(from));
    sets_.heat(to).store(sets_.heat(from).load(kRelaxed), kRelaxed);
    sets_.tag(from).store(0, kRelaxed);
    ++dropped_;
  }
}

void ShortLineCache::shrink(std::uint64_t sets) {
  if (this->sets() > 0) dropped_ = fills_ - (fills_ - dropped_) / this->sets() * sets;
  publish(sets);
  ++head_.epoch;
  ask_to_grow(sets);
  const auto kept = geometry_.extents_of(sets);
  const auto most = geometry_.extents_of(most_sets());
  for (std::size_t part = 0; part < kept.size(); ++part) {
    const auto whole = space_.line_area().subspan(most[part].offset, most[part].length);
    space_.free_lines_memory(whole.subspan(kept[part].length));
  }
}

std::byte* ShortLineCache::find(std::uint64_t address) const {
  if (sets() == 0) return nullptr;
  const std::uint64_t key = sets_.key_of(address);
  const std::uint64_t frame = sets_.find(sets_.first_frame_of(key), key);
  return frame == LineSets::kNoFrame ? nullptr : sets_.bytes(frame) + sets_.offset_of(address);
}

const std::byte* ShortLineCache::use(std::uint64_t address) const {
  const std::byte* bytes = find(address);
  if (bytes != nullptr) sets_.warm(sets_.key_of(bytes - sets_.bytes(0)), Heat::after_gather);
  return bytes;
}

std::uint64_t ShortLineCache::make_room(std::uint64_t address, RegionTraits traits,
                                        bool is_awaited) {
  if (sets() == 0) return LineSets::kNoFrame;
  if (!traits.is_allocators && head_.may_lag.load(kRelaxed) == 0) {
    head_.may_lag = 1;
    ++head_.epoch;
  }
  const std::uint64_t key = sets_.key_of(address);
  const std::uint64_t first_frame = sets_.first_frame_of(key);
  if (sets_.find(first_frame, key) != LineSets::kNoFrame) return LineSets::kNoFrame;
  const std::uint64_t frame = choose_frame(first_frame);
  sets_.heat(frame).store(is_awaited ? Heat::kAwaited : 0, kRelaxed);
  sets_.tag(frame).store(kTaken, kRelaxed);
  for (std::size_t ahead = 0; ahead < std::min<std::size_t>(sets_.line(), 512); ahead += 64) {
    __builtin_prefetch(sets_.bytes(frame) + ahead, 1);
  }
  return frame;
}

void ShortLineCache::insert(std::uint64_t frame, std::uint64_t address, const std::byte* bytes) {
  // Two copies of a line would part at its next scatter.
  if (frame != LineSets::kNoFrame && find(address) == nullptr)
    fill(frame, sets_.key_of(address), bytes);
}

void ShortLineCache::fill(std::uint64_t frame, std::uint64_t key, const std::byte* bytes) {
  constexpr std::uint64_t kFillsInEpoch = 1U << (LineSets::kFillBits - 1);
  if (++fills_ % kFillsInEpoch == 0) ++head_.epoch;
  sets_.tag(frame).store(0, kRelaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(sets_.bytes(frame), bytes, sets_.line());
  sets_.tag(frame).store(key << LineSets::kFillBits | fills_ % (2 * kFillsInEpoch),
                         std::memory_order_release);
}

/// Takes an empty frame, or else the oldest of the least used, and makes the others older.
std::uint64_t ShortLineCache::choose_frame(std::uint64_t first_frame) {
  // A copy, since a store of a byte could change any member, for all that the compiler knows.
  const LineSets sets = sets_;
  const std::uint8_t counted = policy_ == Policy::fifo ? 0 : Heat::kUses;
  std::uint64_t chosen = first_frame;
  unsigned least = UINT32_MAX;
  for (std::uint64_t frame = first_frame; frame < first_frame + sets.ways(); ++frame) {
    const std::uint8_t heat = sets.heat(frame).load(kRelaxed);
    const unsigned uses = heat & (counted | Heat::kAwaited);
    const unsigned worth =
        sets.tag(frame).load(kRelaxed) == 0 ? 0 : (uses + 1) * 256 - (heat & Heat::kOldest);
    chosen = worth < least ? frame : chosen;
    least = std::min(least, worth);
  }
  if (least != 0) ++dropped_, has_displaced_ = true;

  // A clock's hand has passed the lines that are older than its victim. s3-fifo lets heat fade only
  // with age, or when no line is cold, so that a scan takes few of its ways.
  const std::uint8_t victim = least == 0 ? Heat::kOldest : sets.heat(chosen).load(kRelaxed);
  const bool is_clock = policy_ == Policy::clock;
  const std::uint8_t kept = is_clock ? 0 : Heat::kUses;
  std::uint8_t passed_from = is_clock ? victim & Heat::kOldest : Heat::kOldest;
  if ((victim & counted) != 0) passed_from = 0;
  for (std::uint64_t frame = first_frame; frame < first_frame + sets.ways(); ++frame) {
    const std::uint8_t heat = sets.heat(frame).load(kRelaxed);
    const std::uint8_t uses = heat & counted;
    const std::uint8_t cooled = ((uses - 1) & kept) | (heat & Heat::kAwaited);
    const std::uint8_t aged = heat < Heat::kOldest ? heat + Heat::kAgeStep : heat & ~Heat::kAwaited;
    // With no branch, which the CPU could not predict.
    const unsigned cools =
        -(static_cast<unsigned>(uses > 0) & static_cast<unsigned>(heat >= passed_from));
    sets.heat(frame).store((cooled & cools) | (aged & ~cools), kRelaxed);
  }
  return chosen;
}

void ShortLineCache::drop(PageNumber page) {
  if (sets() == 0) return;
  const std::uint64_t end = sets_.key_of(page.address() + kPageSize);
  for (std::uint64_t key = sets_.key_of(page.address()); key < end; ++key) {
    const std::uint64_t frame = sets_.find(sets_.first_frame_of(key), key);
    if (frame == LineSets::kNoFrame) continue;
    sets_.tag(frame).store(0, kRelaxed);
    ++dropped_;
  }
}

}  // namespace far
