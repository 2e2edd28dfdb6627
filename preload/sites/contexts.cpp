#include "preload/sites/contexts.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <string_view>

#include "preload/sites/callers.h"
#include "preload/sites/elf_file.h"

namespace far::sites {
namespace {

/// Without its folder and version; empty for the executable.
std::string_view short_name(const link_map& module) {
  std::string_view name = module.l_name;
  name.remove_prefix(name.rfind('/') + 1);
  return {name.data(), std::min(name.find(".so"), name.size())};
}

template <typename Visit>
void for_each_call(Visit visit) {
  const int saved_errno = errno;
  const Callers callers;
  for (const StackFrame& caller : callers.all()) {
    if (caller.module == nullptr) continue;
    const std::string_view name = short_name(*caller.module);
    if (name != "libc" && name != "libstdc++" && !name.starts_with("ld-linux")) visit(caller, name);
  }
  errno = saved_errno;
}

}  // namespace

std::uint64_t calling_context() {
  std::uint64_t hash = 1;
  for_each_call([&](const StackFrame& caller, std::string_view module) {
    for (const char letter : module) hash = hash * 131 + static_cast<unsigned char>(letter);
    hash = mix(mix(hash) ^ caller.offset());
  });
  return std::max<std::uint64_t>(hash, 1);
}

std::size_t describe_context(std::span<char> text) {
  std::size_t length = 0;
  std::size_t whole_lines = 0;
  bool fits = true;
  const auto add = [&](std::string_view part) {
    fits = fits && part.size() <= text.size() - length;
    if (!fits) return;
    std::ranges::copy(part, text.data() + length);
    length += part.size();
  };
  for_each_call([&](const StackFrame& caller, std::string_view module) {
    std::array<char, 16> digits{};
    add(caller.in_executable() ? program_invocation_short_name : module);
    add("\t");
    add({digits.data(), std::to_chars(digits.begin(), digits.end(), caller.offset(), 16).ptr});
    add("\t");
    const std::size_t before = length;
    ElfFile(caller.file()).for_each_name_at(caller.offset(), [&](std::string_view symbol) {
      if (length == before) add(symbol);
    });
    add("\n");
    if (fits) whole_lines = length;
  });
  return whole_lines;
}

}  // namespace far::sites
