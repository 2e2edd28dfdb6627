#include "policies/prefetcher.h"

#include "policies/prefetch/prefetchers.h"
#include "policies/registry.h"

namespace far {
namespace {

constexpr auto kPrefetchers = std::to_array<NamedPolicy<decltype(make_no_prefetcher)>>({
    {"none", make_no_prefetcher},
    {"next", make_next_prefetcher},
    {"stride", make_stride_prefetcher},
    {"readahead", make_readahead_prefetcher},
    {"leap", make_leap_prefetcher},
    {"auto", make_auto_prefetcher},
});

}  // namespace

std::span<const std::string_view> prefetcher_names() {
  static constexpr auto kNames = names_of(kPrefetchers);
  return kNames;
}

std::unique_ptr<Prefetcher> make_prefetcher(std::string_view name, Pages line) {
  return factory_of(kPrefetchers, name)(line);
}

}  // namespace far
