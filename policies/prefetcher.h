#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "policies/prefetch/plan.h"

namespace far {

std::span<const std::string_view> prefetcher_names();
/// `name` is one of prefetcher_names().
std::unique_ptr<Prefetcher> make_prefetcher(std::string_view name, Pages line);
}  // namespace far
