#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

class NoPrefetcher final : public Prefetcher {
 public:
  PrefetchPlan on_access(const Access& /*access*/, Pages /*room*/) override { return {}; }
};

}  // namespace

std::unique_ptr<Prefetcher> make_no_prefetcher(Pages /*line*/) {
  return std::make_unique<NoPrefetcher>();
}

}  // namespace far
