#include "cli/tune/code_map.h"

#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/words.h"
#include "cli/tune/context_file.h"
#include "preload/sites/elf_file.h"

namespace far::cli {
namespace {

/// A compiler that may not have writable code maps the same shared memory twice.
bool is_module(std::string_view path) {
  return path == "[vdso]" ||
         (path.starts_with('/') && !path.starts_with("/memfd:") && !path.starts_with("/dev/zero"));
}

}  // namespace

tuning::Function CodePlace::describe() const {
  constexpr std::string_view kDeleted = " (deleted)";
  if (path.empty()) return {.place = {.function = "generated code"}};
  const sites::ElfFile file(path.c_str());
  tuning::Call call{path.substr(path.rfind('/') + 1), file.address_of(offset)};
  if (call.module.ends_with(kDeleted)) call.module.resize(call.module.size() - kDeleted.size());
  std::vector<std::string> symbols;
  file.for_each_name_at(call.offset, [&](std::string_view symbol) {
    if (call.function.empty()) call.function = function_name(std::string(symbol));
    symbols.emplace_back(symbol);
  });
  return {.place = call, .symbols = symbols};
}

CodeMap::CodeMap(const std::string& maps) {
  std::istringstream lines(maps);
  for (std::string line; std::getline(lines, line);) {
    std::string_view rest = line;
    const std::string_view range = take_word(rest);
    if (take_word(rest).find('x') == std::string_view::npos) continue;
    const std::uint64_t offset = leading_number(take_word(rest), 16);
    take_word(rest);  // The device.
    take_word(rest);  // The inode.
    rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(' ')));
    by_end_[leading_number(range.substr(range.find('-') + 1), 16)] = {
        leading_number(range, 16), {std::string(is_module(rest) ? rest : ""), offset}};
  }
}

std::optional<CodePlace> CodeMap::find(std::uint64_t address) const {
  const auto found = by_end_.upper_bound(address);
  if (found == by_end_.end() || address < found->second.start) return {};
  const auto& [start, place] = found->second;
  return place.path.empty() ? CodePlace{} : CodePlace{place.path, place.offset + address - start};
}

std::string maps_of_evictor(std::uint64_t thread) {
  const std::filesystem::path folder = fmt::format("/proc/{}", thread);
  try {
    // The id is a stranger's if it has been reused, or is from another PID namespace.
    if (read_start(folder / "comm", kib(1)) != "far-evictor\n") return {};
    return read_start(folder / "maps", mib(64));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace far::cli
