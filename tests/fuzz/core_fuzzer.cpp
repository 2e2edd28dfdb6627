// Core files: whatever is accepted can be written to without harm to its headers or its size.

#include <elf.h>

#include <cstring>

#include "base/error.h"
#include "cli/control/core_layout.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

fuzz::Milestone segment_accepted("a segment is accepted");
fuzz::Milestone file_refused("a file is refused");

/// The file is the input, and then zeros.
constexpr Bytes kPadding = mib(1);

/// Few random inputs would get past the first header, or have segments that fit.
void make_plausible(std::vector<std::byte>& file) {
  Elf64_Ehdr header{};
  if (file.size() < sizeof header) return;
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_type = ET_CORE;
  header.e_phoff = sizeof header;
  header.e_phentsize = sizeof(Elf64_Phdr);
  header.e_phnum = std::min<std::size_t>((file.size() - sizeof header) / sizeof(Elf64_Phdr), 3);
  std::memcpy(file.data(), &header, sizeof header);
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr part{};
    std::byte* place = &file[sizeof header + index * sizeof part];
    std::memcpy(&part, place, sizeof part);
    part.p_type = PT_LOAD;
    part.p_vaddr &= ~(kPageSize - 1);
    part.p_offset %= kPadding.count;
    part.p_filesz %= kPadding.count / 8;
    std::memcpy(place, &part, sizeof part);
  }
}

void check(const std::vector<std::byte>& file) {
  const std::uint64_t size = file.size() + kPadding.count;
  const auto read = [&](std::uint64_t offset, std::span<std::byte> bytes) {
    insist(offset <= size && bytes.size() <= size - offset, "nothing is read past the end");
    for (std::byte& byte : bytes) byte = offset < file.size() ? file[offset++] : std::byte{};
  };
  try {
    const cli::CoreLayout layout(read, Bytes{size});
    for (const auto& [pages, offset] : layout.segments()) {
      segment_accepted.reach();
      insist(layout.offset_of(pages.first) == offset, "a segment's first page is at its start");
      insist(offset >= sizeof(Elf64_Ehdr), "no page lies over the header");
      const auto last = layout.offset_of(pages.end - Pages{1});
      insist(last && *last >= offset && *last + kPageSize <= size, "every page is in the file");
    }
  } catch (const Error& flaw) {
    file_refused.reach();
    insist(std::string_view(flaw.what()).starts_with("is "), "a refusal follows the file's name");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  std::vector<std::byte> file(input.begin(), input.end());
  check(file);
  make_plausible(file);
  check(file);
  return 0;
}
