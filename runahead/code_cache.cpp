#include "runahead/code_cache.h"

#include <algorithm>

#include "runahead/machine/translate.h"

namespace far::runahead {
namespace {

constexpr std::size_t kLongestInstruction = 15;
/// With its history, and the allocator's and the maps' own records.
constexpr std::size_t kEntrySize = 2 * sizeof(CodeCache::Entry);

}  // namespace

void CodeCache::clear() {
  recent_ = {};
  entries_.clear();
  histories_.clear();
  bytes_kept_ = 0;
}

CodeCache::Entry& CodeCache::at(std::uint64_t address) {
  Entry*& recent = recent_[address % recent_.size()];
  if (recent == nullptr || recent->block.start != address) recent = &entries_[address];
  Entry& entry = *recent;
  if (entry.checked_in_ == age_) return entry;
  std::array<std::uint8_t, Block::kMostBytes> bytes;
  std::array<std::uint8_t, Block::kMostBytes> known;
  const auto read = [&](std::size_t size) {
    memory_.read(address, size, bytes.data(), known.data(), 0);
    const auto end = std::ranges::find_if(std::span(known).first(size),
                                          [](std::uint8_t mask) { return mask != UINT8_MAX; });
    return std::span(bytes).first(std::to_address(end) - known.data());
  };
  if (entry.code_.empty() || !std::ranges::equal(entry.code_, read(entry.code_.size()))) {
    // The next page is asked for only if an instruction may reach into it.
    const std::size_t in_page = kPageSize - address % kPageSize;
    const auto code = read(std::clamp(in_page, kLongestInstruction, Block::kMostBytes));
    entry.block = translate(address, code);
    entry.code_.assign(code.data(), code.data() + (entry.block.end - address));
    entry.history = &histories_[entry.block.end];
    bytes_kept_ += kEntrySize + entry.code_.size() + entry.block.ops.capacity() * sizeof(Op) +
                   entry.block.shuffles.capacity() * sizeof(Shuffle);
    bytes_decoded_ += entry.code_.size();
  }
  // Code that was missing may be there next time.
  entry.checked_in_ = entry.code_.empty() ? 0 : age_;
  return entry;
}

}  // namespace far::runahead
