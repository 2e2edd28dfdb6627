#pragma once

#include <elf.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace far::sites {

/// A program or library mapped from disk, since .symtab is never loaded. A file that is missing or
/// damaged has no symbols. May change errno.
class ElfFile {
 public:
  explicit ElfFile(const char* path);
  ElfFile(ElfFile&&) = delete;
  ~ElfFile();

  /// What the file calls the byte at `offset` once it is loaded; `offset` if it does not say.
  std::uint64_t address_of(std::uint64_t offset) const;

  /// Visits every name of the function that holds `address`, as the file numbers addresses.
  template <typename Visit>
  void for_each_name_at(std::uint64_t address, Visit visit) const {
    for (const Elf64_Shdr& table : sections()) {
      if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
      for (const auto& symbol : array<Elf64_Sym>(table.sh_offset, table.sh_size)) {
        if (address - symbol.st_value < symbol.st_size &&
            ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
          visit(name_of(symbol, table));
        }
      }
    }
  }

 private:
  /// Empty unless all of it lies in the file.
  template <typename T>
  std::span<const T> array(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset > size_ || bytes > size_ - offset || offset % alignof(T) != 0) return {};
    return {reinterpret_cast<const T*>(start_ + offset), bytes / sizeof(T)};
  }

  const Elf64_Ehdr* header() const;
  std::span<const Elf64_Shdr> sections() const;
  std::string_view name_of(const Elf64_Sym& symbol, const Elf64_Shdr& table) const;

  const char* start_ = nullptr;
  std::uint64_t size_ = 0;
};

}  // namespace far::sites
