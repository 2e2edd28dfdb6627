#include "cli/program_check.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

namespace far::cli {
namespace {

namespace fs = std::filesystem;

/// The kernel's own limits on "#!".
constexpr int kDeepestInterpreter = 4;
constexpr std::size_t kLongestInterpreterLine = 256;

/// What lies past the end of the file reads as zeros.
template <typename T>
T read_at(std::ifstream& file, std::uint64_t offset) {
  T value{};
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <std::size_t Longest>
std::string read_text_at(std::ifstream& file, std::uint64_t offset) {
  const auto letters = read_at<std::array<char, Longest>>(file, offset);
  return {letters.data(), ::strnlen(letters.data(), Longest)};
}

std::optional<Elf64_Phdr> find_segment(std::ifstream& file, const Elf64_Ehdr& header,
                                       std::uint32_t type) {
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(file, header.e_phoff + index * header.e_phentsize);
    if (segment.p_type == type) return segment;
  }
  return std::nullopt;
}

bool has_dynamic_entry(std::ifstream& file, const Elf64_Ehdr& header, std::int64_t tag) {
  const std::optional<Elf64_Phdr> entries = find_segment(file, header, PT_DYNAMIC);
  for (std::uint64_t offset = 0; entries && offset < entries->p_filesz;
       offset += sizeof(Elf64_Dyn)) {
    const std::int64_t found = read_at<Elf64_Dyn>(file, entries->p_offset + offset).d_tag;
    if (found == tag || found == DT_NULL) return found == tag;
  }
  return false;
}

bool has_section(std::ifstream& file, const Elf64_Ehdr& header, std::string_view name) {
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(file, header.e_shoff + index * header.e_shentsize);
  };
  const std::uint64_t names = section(header.e_shstrndx).sh_offset;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    if (read_text_at<32>(file, names + section(index).sh_name) == name) return true;
  }
  return false;
}

bool gains_privilege(const fs::path& program) {
  struct stat facts {};
  if (::stat(program.c_str(), &facts) < 0) return false;
  const bool has_capabilities = ::getxattr(program.c_str(), "security.capability", nullptr, 0) > 0;
  return ((facts.st_mode & S_ISUID) != 0 && facts.st_uid != ::getuid()) ||
         ((facts.st_mode & S_ISGID) != 0 && facts.st_gid != ::getgid()) ||
         (has_capabilities && ::getuid() != 0);
}

std::optional<std::string> obstacle_in_binary(const fs::path& program, std::ifstream& file) {
  const std::string name = program.string();
  if (gains_privilege(program)) {
    return name + " gains privilege as it starts (setuid, setgid or file capabilities), and the " +
           "loader then ignores LD_PRELOAD";
  }
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return name + " is a 32-bit program";
  return std::nullopt;
}

/// Of "#!/bin/sh -e" it is /bin/sh, and of "#!/usr/bin/env -S A=b node" it is node.
std::optional<fs::path> interpreter_in(const std::string& line) {
  std::istringstream words(line.substr(2));
  std::string word;
  words >> word;
  if (fs::path(word).filename() != "env") return word;
  while (words >> word) {
    if (!word.starts_with('-') && word.find('=') == std::string::npos) return find_program(word);
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
  std::error_code ignored;
  if (name.find('/') != std::string::npos) {
    return fs::exists(name, ignored) ? std::optional<fs::path>(name) : std::nullopt;
  }
  const char* path = std::getenv("PATH");
  std::istringstream folders(std::string(path == nullptr ? "/bin:/usr/bin" : path) + ':');
  std::optional<fs::path> not_executable;
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path candidate = fs::path(folder) / name;
    if (!fs::is_regular_file(candidate, ignored)) continue;
    if (::access(candidate.c_str(), X_OK) == 0) return candidate;
    not_executable = candidate;
  }
  return not_executable;
}

bool does_without_libc(const fs::path& program) {
  std::ifstream file(program, std::ios::binary);
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  // The loader needs no library either, but has the name of one, and preloads.
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64 ||
      has_dynamic_entry(file, header, DT_NEEDED) || has_dynamic_entry(file, header, DT_SONAME)) {
    return false;
  }
  return !find_segment(file, header, PT_INTERP) || has_section(file, header, ".go.buildinfo");
}

std::optional<std::string> find_obstacle(const fs::path& program) {
  std::optional<fs::path> next = program;
  std::error_code ignored;
  for (int depth = 0; depth <= kDeepestInterpreter; ++depth) {
    if (!next || !fs::is_regular_file(*next, ignored)) break;
    std::ifstream file(*next, std::ios::binary);
    const std::string start = read_text_at<kLongestInterpreterLine>(file, 0);
    if (!start.starts_with("#!")) return obstacle_in_binary(*next, file);
    next = interpreter_in(start.substr(0, start.find('\n')));
  }
  return std::nullopt;
}

}  // namespace far::cli
