#include "preload/heap/section_names.h"

#include <atomic>

namespace far::shim::section_names {
namespace {

constinit std::atomic<bool> claimed = false;
constinit decltype(Welcome::section_names) names{};
constinit std::atomic<std::uint32_t> known = 0;

}  // namespace

void set(const Welcome& welcome) {
  if (welcome.section_count <= 1 || claimed.exchange(true)) return;
  names = welcome.section_names;
  known = static_cast<std::uint32_t>(std::min<std::size_t>(welcome.section_count, names.size()));
}

std::uint32_t count() { return std::max(known.load(), 1U); }

std::uint32_t find(std::string_view name) {
  for (std::uint32_t index = 1; index < count(); ++index) {
    if (names[index].view() == name) return index;
  }
  return 0;
}

}  // namespace far::shim::section_names
