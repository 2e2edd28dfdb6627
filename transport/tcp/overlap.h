#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace far::transport::tcp {

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  const std::less<const std::byte*> below;
  return below(one.data(), other.data() + other.size()) &&
         below(other.data(), one.data() + one.size());
}

}  // namespace far::transport::tcp
