#include "runahead/machine/memory.h"

#include <algorithm>

namespace far::runahead {
namespace {

constexpr std::size_t kMostPages = 8192;
constexpr std::size_t kMostPieces = 8192;
constexpr unsigned kIndexBits = 14;
/// A chain of loads takes one run for each link, and each run passes the earlier links again.
constexpr std::uint32_t kRunsKept = 8;
constexpr std::uint8_t kSparseReads = 2;
/// The first pages are never mapped, and a wrong guess often leads to a null pointer.
constexpr PageRange kProgramPages{PageNumber{16}, PageNumber{1ULL << 35U}};

}  // namespace

Memory::Memory(PageSource& source) : source_(source), index_(1U << kIndexBits) {
  // They never move, and take memory only as they are used.
  pages_.reserve(kMostPages);
  pieces_.reserve(kMostPieces);
  pieces_.emplace_back();
}

void Memory::begin_run() {
  ++run_;
  // A page that is read in a place or two, and not written, is likely to hold a record of a table.
  // Stacks, counters and buffers are either written or read all over.
  const bool keeps_any = pages_.size() < kMostPages * 3 / 4 &&
                         pieces_.size() - free_pieces_.size() < kMostPieces * 3 / 4;
  std::erase_if(pages_, [&](const Page& page) {
    if (keeps_any && page.is_present && !page.is_written && page.reads <= kSparseReads &&
        run_ - page.read_in_run < kRunsKept) {
      return false;
    }
    std::ranges::remove_copy(page.pieces, std::back_inserter(free_pieces_), 0);
    return true;
  });
  std::ranges::fill(index_, 0);
  for (std::size_t place = 0; place < pages_.size(); ++place) {
    place_of(pages_[place].number) = static_cast<std::uint16_t>(place + 1);
  }
  recent_.fill({});
  misses_.clear();
  is_full_ = false;
}

std::uint16_t& Memory::place_of(PageNumber number) {
  std::size_t slot = number.index * 0x9e3779b97f4a7c15ULL >> (64 - kIndexBits);
  while (index_[slot] != 0 && pages_[index_[slot] - 1].number != number) {
    slot = (slot + 1) % (1U << kIndexBits);
  }
  return index_[slot];
}

Memory::Page* Memory::page_at(std::uint64_t address, std::uint64_t instruction) {
  const PageNumber number = PageNumber::containing(address);
  if (!kProgramPages.contains(number)) return nullptr;
  std::uint16_t& place = place_of(number);
  if (place != 0) return &pages_[place - 1];
  if (pages_.size() == kMostPages) return is_full_ = true, nullptr;
  ++calls_;
  pages_.push_back({number, run_, source_.is_present(number)});
  place = static_cast<std::uint16_t>(pages_.size());
  if (!pages_.back().is_present) misses_.push_back({number, instruction});
  return &pages_.back();
}

std::uint16_t Memory::new_piece() {
  if (free_pieces_.empty()) {
    if (pieces_.size() == kMostPieces) return is_full_ = true, 0;
    pieces_.emplace_back();
    return static_cast<std::uint16_t>(pieces_.size() - 1);
  }
  const std::uint16_t place = free_pieces_.back();
  free_pieces_.pop_back();
  pieces_[place].is_written = false;
  return place;
}

void Memory::copy_in(Page& page, std::size_t index) {
  const bool is_whole = ++page.reads > kSparseReads;
  const std::size_t first = is_whole ? 0 : index;
  const std::size_t end = is_whole ? kPiecesInPage : index + 1;
  std::array<std::uint8_t, kPageSize> bytes;
  ++calls_;
  page.is_present = source_.read(page.number.address() + first * kPieceSize,
                                 {&bytes[first * kPieceSize], (end - first) * kPieceSize});
  for (std::size_t each = first; each < end && page.is_present; ++each) {
    if (page.pieces[each] != 0 || (page.pieces[each] = new_piece()) == 0) continue;
    Piece& piece = pieces_[page.pieces[each]];
    std::memcpy(piece.bytes.data(), &bytes[each * kPieceSize], kPieceSize);
    piece.known.fill(UINT8_MAX);
  }
}

Memory::Piece& Memory::piece_at(std::uint64_t address, std::uint64_t instruction) {
  if (Piece* piece = recent(address, 1)) return *piece;
  Page* page = page_at(address, instruction);
  if (page == nullptr) return pieces_.front();
  const std::size_t index = address % kPageSize / kPieceSize;
  if (page->is_present && page->pieces[index] == 0) copy_in(*page, index);
  Piece& piece = pieces_[page->pieces[index]];
  recent_[address / kPieceSize % kRecent] = {address / kPieceSize, &piece};
  return piece;
}

void Memory::read(std::uint64_t address, std::size_t size, void* bytes, void* known,
                  std::uint64_t instruction) {
  for (std::size_t done = 0, part = 0; done < size; done += part, address += part) {
    part = std::min(size - done, kPieceSize - address % kPieceSize);
    const Piece& piece = piece_at(address, instruction);
    std::memcpy(static_cast<std::uint8_t*>(bytes) + done, &piece.bytes[address % kPieceSize], part);
    std::memcpy(static_cast<std::uint8_t*>(known) + done, &piece.known[address % kPieceSize], part);
  }
}

void Memory::write(std::uint64_t address, std::size_t size, const void* bytes, const void* known,
                   std::uint64_t instruction) {
  for (std::size_t done = 0, part = 0; done < size; done += part, address += part) {
    part = std::min(size - done, kPieceSize - address % kPieceSize);
    Piece* piece = &piece_at(address, instruction);
    if (!piece->is_written) {
      Page* page = page_at(address, instruction);
      if (page == nullptr) continue;
      std::uint16_t& place = page->pieces[address % kPageSize / kPieceSize];
      if (place == 0) {
        if ((place = new_piece()) == 0) continue;
        piece = &pieces_[place];
        piece->known.fill(0);
        recent_[address / kPieceSize % kRecent] = {address / kPieceSize, piece};
      }
      page->is_written = piece->is_written = true;
    }
    std::memcpy(&piece->bytes[address % kPieceSize], static_cast<const std::uint8_t*>(bytes) + done,
                part);
    std::memcpy(&piece->known[address % kPieceSize], static_cast<const std::uint8_t*>(known) + done,
                part);
  }
}

void Memory::touch(std::uint64_t address, std::size_t size, std::uint64_t instruction) {
  if (recent(address, size) != nullptr) return;
  page_at(address, instruction);
  page_at(address + size - 1, instruction);
}

}  // namespace far::runahead
