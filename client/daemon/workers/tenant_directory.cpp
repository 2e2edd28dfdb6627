#include "client/daemon/workers/tenant_directory.h"

#include <algorithm>

#include "base/error.h"

namespace far {

std::size_t TenantDirectory::assign(std::uint32_t user, const OwnNodes& nodes) {
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.user == user && entry.nodes == nodes; });
  if (found == entries_.end()) {
    const auto is_theirs = [&](const Entry& entry) {
      return entry.user == user && !entry.nodes.empty();
    };
    if (static_cast<std::size_t>(std::ranges::count_if(entries_, is_theirs)) >= kMostForUser) {
      throw Error("a user may use {} different sets of their own nodes at once; end a job",
                  kMostForUser);
    }
    found = std::ranges::find_if(entries_, [](const Entry& entry) { return entry.nodes.empty(); });
    if (found == entries_.end()) {
      throw Error("fard serves {} sets of users' own nodes at once (fard --user-workers)",
                  entries_.size());
    }
    *found = {user, nodes};
  }
  ++found->on_the_way;
  return static_cast<std::size_t>(found - entries_.begin());
}

void TenantDirectory::arrived(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  --entries_[index].on_the_way;
}

void TenantDirectory::restore(std::size_t index, std::uint32_t user, const OwnNodes& nodes) {
  const std::scoped_lock lock(mutex_);
  entries_[index] = {user, nodes};
}

void TenantDirectory::vacate(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  if (entries_[index].on_the_way == 0) entries_[index] = {};
}

}  // namespace far
