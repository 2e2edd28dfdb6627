#include "cli/control/core_layout.h"

#include <elf.h>

#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace far::cli {
namespace {

/// Reads a file's structures, and remembers which bytes have a meaning.
class ElfReader {
 public:
  ElfReader(const CoreLayout::Reader& read, Bytes size) : read_(read), size_(size.count) {}

  void claim(std::uint64_t offset, std::uint64_t length) {
    if (length == 0) return;
    if (length > UINT64_MAX - offset) throw Error("is damaged: a part of it has no end");
    end_ = std::max(end_, offset + length);
    claimed_.emplace_back(offset, offset + length);
  }

  template <typename Record>
  std::vector<Record> take(std::uint64_t offset, std::uint32_t count) {
    claim(offset, std::uint64_t{count} * sizeof(Record));
    require_whole();
    std::vector<Record> records(count);
    if (count > 0) read_(offset, std::as_writable_bytes(std::span(records)));
    return records;
  }

  void require_whole() const {
    if (end_ <= size_) return;
    throw Error("is cut short, by {} or more; was the disk full, or `ulimit -c` too low?",
                format_size(Bytes{end_ - size_}));
  }

  void require_apart() {
    std::ranges::sort(claimed_);
    const auto overlap = [](const auto& one, const auto& next) { return next.first < one.second; };
    if (std::ranges::adjacent_find(claimed_, overlap) == claimed_.end()) return;
    throw Error("is damaged: its parts overlap");
  }

 private:
  const CoreLayout::Reader& read_;
  std::uint64_t size_;
  std::uint64_t end_ = 0;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> claimed_;
};

bool is_native_core(const Elf64_Ehdr& header) {
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_ident[EI_DATA] == ELFDATA2LSB &&
         header.e_type == ET_CORE && header.e_phentsize == sizeof(Elf64_Phdr);
}

}  // namespace

CoreLayout::CoreLayout(const Reader& read, Bytes file_size) {
  ElfReader elf(read, file_size);
  const Elf64_Ehdr header =
      file_size.count < sizeof header ? Elf64_Ehdr{} : elf.take<Elf64_Ehdr>(0, 1).front();
  if (!is_native_core(header)) {
    throw Error("is not a 64-bit ELF core file; if it is compressed, unpack it first");
  }
  const std::uint32_t count = header.e_phnum == PN_XNUM
                                  ? elf.take<Elf64_Shdr>(header.e_shoff, 1).front().sh_info
                                  : header.e_phnum;
  for (const Elf64_Phdr& part : elf.take<Elf64_Phdr>(header.e_phoff, count)) {
    elf.claim(part.p_offset, part.p_filesz);
    if (part.p_type != PT_LOAD || part.p_filesz < kPageSize) continue;
    if (part.p_vaddr % kPageSize != 0) throw Error("is damaged: a segment starts inside a page");
    const Pages size{part.p_filesz / kPageSize};
    segments_.push_back({PageRange::of(PageNumber::containing(part.p_vaddr), size), part.p_offset});
  }
  elf.require_whole();
  elf.require_apart();
  std::ranges::sort(segments_, {}, [](const Segment& segment) { return segment.pages.first; });
  const auto overlap = [](const Segment& one, const Segment& next) {
    return one.pages.overlaps(next.pages);
  };
  if (std::ranges::adjacent_find(segments_, overlap) != segments_.end()) {
    throw Error("is damaged: it holds an address twice");
  }
}

std::optional<std::uint64_t> CoreLayout::offset_of(PageNumber page) const {
  const auto found = std::ranges::upper_bound(
      segments_, page, {}, [](const Segment& segment) { return segment.pages.end; });
  if (found == segments_.end() || !found->pages.contains(page)) return {};
  return found->offset + to_bytes(page - found->pages.first).count;
}

}  // namespace far::cli
