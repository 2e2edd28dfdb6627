#include "preload/sites/elf_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace far::sites {

// Raw system calls, because the shim interposes mmap, and a thread may be cancelled in open.
ElfFile::ElfFile(const char* path) {
  const long file = ::syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return;
  const long size = ::syscall(SYS_lseek, file, 0L, SEEK_END);
  const long start =
      size > 0 ? ::syscall(SYS_mmap, 0L, size, long{PROT_READ}, long{MAP_PRIVATE}, file, 0L) : -1;
  ::syscall(SYS_close, file);
  if (start == -1) return;
  start_ = reinterpret_cast<const char*>(start);
  size_ = size;
}

ElfFile::~ElfFile() {
  if (start_ != nullptr) ::syscall(SYS_munmap, start_, size_);
}

const Elf64_Ehdr* ElfFile::header() const {
  const auto first = array<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
  const bool is_elf = !first.empty() && std::memcmp(first[0].e_ident, ELFMAG, SELFMAG) == 0;
  return is_elf ? first.data() : nullptr;
}

std::span<const Elf64_Shdr> ElfFile::sections() const {
  const Elf64_Ehdr* head = header();
  if (head == nullptr) return {};
  return array<Elf64_Shdr>(head->e_shoff, head->e_shnum * sizeof(Elf64_Shdr));
}

std::uint64_t ElfFile::address_of(std::uint64_t offset) const {
  const Elf64_Ehdr* head = header();
  if (head == nullptr) return offset;
  for (const auto& part : array<Elf64_Phdr>(head->e_phoff, head->e_phnum * sizeof(Elf64_Phdr))) {
    if (part.p_type == PT_LOAD && offset - part.p_offset < part.p_filesz) {
      return part.p_vaddr + (offset - part.p_offset);
    }
  }
  return offset;
}

std::string_view ElfFile::name_of(const Elf64_Sym& symbol, const Elf64_Shdr& table) const {
  if (table.sh_link >= sections().size()) return {};
  const Elf64_Shdr& strings = sections()[table.sh_link];
  const auto letters = array<char>(strings.sh_offset, strings.sh_size);
  if (symbol.st_name >= letters.size()) return {};
  const char* name = &letters[symbol.st_name];
  return {name, ::strnlen(name, letters.size() - symbol.st_name)};
}

}  // namespace far::sites
