#include "client/daemon/tenancies.h"

#include <algorithm>

#include "base/error.h"

namespace far {

std::size_t Tenancies::assign(std::uint32_t user, const OwnNodes& nodes) {
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(
      places_, [&](const Place& place) { return place.user == user && place.nodes == nodes; });
  if (found == places_.end()) {
    const auto is_theirs = [&](const Place& place) {
      return place.user == user && !place.nodes.empty();
    };
    if (static_cast<std::size_t>(std::ranges::count_if(places_, is_theirs)) >= kMostForUser) {
      throw Error("a user may use {} different sets of their own nodes at once; end a job",
                  kMostForUser);
    }
    found = std::ranges::find_if(places_, [](const Place& place) { return place.nodes.empty(); });
    if (found == places_.end()) {
      throw Error("fard serves {} sets of users' own nodes at once (fard --user-workers)",
                  places_.size());
    }
    *found = {user, nodes};
  }
  ++found->on_the_way;
  return static_cast<std::size_t>(found - places_.begin());
}

void Tenancies::arrived(std::size_t place) {
  const std::scoped_lock lock(mutex_);
  --places_[place].on_the_way;
}

void Tenancies::restore(std::size_t place, std::uint32_t user, const OwnNodes& nodes) {
  const std::scoped_lock lock(mutex_);
  places_[place] = {user, nodes};
}

void Tenancies::vacate(std::size_t place) {
  const std::scoped_lock lock(mutex_);
  if (places_[place].on_the_way == 0) places_[place] = {};
}

}  // namespace far
