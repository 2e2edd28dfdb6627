#include "runahead/machine/memory.h"

#include <algorithm>
#include <utility>

namespace far::runahead {
namespace {

constexpr std::size_t kMostPages = 8192;
constexpr std::size_t kMostPieces = 8192;
constexpr unsigned kIndexBits = 14;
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
  pages_.clear();
  std::ranges::fill(index_, 0);
  pieces_used_ = 1;
  originals_.clear();
  recent_.fill({});
  misses_.clear();
  is_full_ = false;
}

void Memory::rewind() {
  for (const auto& [piece, original] : originals_) {
    pieces_[piece] = pieces_[original];
    pieces_[piece].is_written = true;
  }
  for (Page& page : pages_) {
    if (page.was_missing) page = {.number = page.number, .was_missing = true};
  }
  recent_.fill({});
  misses_.clear();
}

bool Memory::look_again(PageNumber number) {
  const std::uint16_t place = place_of(number);
  if (place != 0 && pages_[place - 1].is_present) return true;
  if (!source_.is_present(number)) return false;
  if (place != 0) pages_[place - 1] = {.number = number, .is_present = true, .was_missing = true};
  std::fill_n(&recent_[number.index * kPiecesInPage % kRecent], kPiecesInPage, Recent{});
  return true;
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
  if (place == 0) {
    if (pages_.size() == kMostPages) return is_full_ = true, nullptr;
    pages_.push_back({number, source_.is_present(number)});
    place = static_cast<std::uint16_t>(pages_.size());
  }
  Page& page = pages_[place - 1];
  note_if_missing(page, instruction);
  return &page;
}

void Memory::note_if_missing(Page& page, std::uint64_t instruction) {
  if (page.is_present || std::exchange(page.is_noted, true)) return;
  page.was_missing = true;
  misses_.push_back({page.number, instruction});
}

std::uint16_t Memory::new_piece() {
  if (pieces_used_ == kMostPieces) return is_full_ = true, 0;
  if (pieces_used_ == pieces_.size()) pieces_.emplace_back();
  pieces_[pieces_used_].is_written = false;
  return pieces_used_++;
}

void Memory::copy_in(Page& page, std::size_t index, std::uint64_t instruction) {
  PageNumber& dense = dense_pages_[page.number.index % dense_pages_.size()];
  if (std::exchange(page.was_read, true)) dense = page.number;
  const bool is_whole = dense == page.number;
  const std::size_t first = is_whole ? 0 : index;
  const std::size_t end = is_whole ? kPiecesInPage : index + 1;
  std::array<std::uint8_t, kPageSize> bytes;
  ++source_reads_;
  page.is_present = source_.read(page.number.address() + first * kPieceSize,
                                 {&bytes[first * kPieceSize], (end - first) * kPieceSize});
  note_if_missing(page, instruction);
  for (std::size_t each = first; each < end && page.is_present; ++each) {
    if (page.pieces[each] != 0) continue;
    page.pieces[each] = new_piece();
    if (page.pieces[each] == 0) continue;
    Piece& piece = pieces_[page.pieces[each]];
    std::memcpy(piece.bytes.data(), &bytes[each * kPieceSize], kPieceSize);
    piece.known.fill(UINT8_MAX);
  }
}

Memory::Piece& Memory::piece_at(std::uint64_t address, std::uint64_t instruction, bool may_spare) {
  if (Piece* piece = recent(address, 1)) return *piece;
  Page* page = page_at(address, instruction);
  if (page == nullptr) return pieces_.front();
  const std::size_t index = address % kPageSize / kPieceSize;
  if (page->is_present && page->pieces[index] == 0) {
    if (may_spare && !page->was_read && spared_ != nullptr &&
        (*spared_)[instruction % kInstructionPlaces]) {
      last_spared_ = page->number;
      return pieces_.front();
    }
    copy_in(*page, index, instruction);
  }
  Piece& piece = pieces_[page->pieces[index]];
  recent_[address / kPieceSize % kRecent] = {address / kPieceSize, &piece};
  return piece;
}

void Memory::read(std::uint64_t address, std::size_t size, void* bytes, void* known,
                  std::uint64_t instruction) {
  bytes_moved_ += size;
  for (std::size_t done = 0, part = 0; done < size; done += part, address += part) {
    part = std::min(size - done, kPieceSize - address % kPieceSize);
    const Piece& piece = piece_at(address, instruction, instruction != 0);
    std::memcpy(static_cast<std::uint8_t*>(bytes) + done, &piece.bytes[address % kPieceSize], part);
    std::memcpy(static_cast<std::uint8_t*>(known) + done, &piece.known[address % kPieceSize], part);
  }
}

void Memory::write(std::uint64_t address, std::size_t size, const void* bytes, const void* known,
                   std::uint64_t instruction) {
  bytes_moved_ += size;
  for (std::size_t done = 0, part = 0; done < size; done += part, address += part) {
    part = std::min(size - done, kPieceSize - address % kPieceSize);
    Piece* piece = &piece_at(address, instruction, false);
    if (!piece->is_written) {
      Page* page = page_at(address, instruction);
      if (page == nullptr) continue;
      std::uint16_t& place = page->pieces[address % kPageSize / kPieceSize];
      if (place == 0) {
        place = new_piece();
        if (place == 0) continue;
        piece = &pieces_[place];
        piece->known.fill(0);
        recent_[address / kPieceSize % kRecent] = {address / kPieceSize, piece};
      } else if (const std::uint16_t original = new_piece()) {
        pieces_[original] = *piece;
        originals_.emplace_back(place, original);
      }
      piece->is_written = true;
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
