#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace far {

/// A policy as a config names it, and the function that makes one.
template <typename Factory>
struct NamedPolicy {
  std::string_view name;
  Factory* make;
};

template <typename Factory, std::size_t Count>
constexpr auto names_of(const std::array<NamedPolicy<Factory>, Count>& policies) {
  std::array<std::string_view, Count> names;
  std::ranges::transform(policies, names.begin(), &NamedPolicy<Factory>::name);
  return names;
}

template <typename Factory, std::size_t Count>
Factory* factory_of(const std::array<NamedPolicy<Factory>, Count>& policies,
                    std::string_view name) {
  const auto found = std::ranges::find(policies, name, &NamedPolicy<Factory>::name);
  if (found == policies.end()) throw Error("no policy is named \"{}\"", printable(name));
  return found->make;
}

}  // namespace far
