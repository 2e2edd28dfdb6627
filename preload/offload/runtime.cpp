// What a loop with a kernel calls.

#include "preload/heap/chunk_map.h"
#include "preload/heap/rules.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/libc.h"
#include "preload/loops/payoff.h"
#include "preload/offload/scan.h"
#include "preload/thread_role.h"

namespace far::shim::offloading {
namespace {

using namespace far::offload;

/// Most walks end within this many steps, and are not even timed.
constexpr std::uint64_t kFirstStrip = 64;
constexpr std::uint64_t kLongestStripNs = 500'000;
/// What a walk is taken to cost on a node, until one has been timed.
constexpr std::uint64_t kStartNs = 2'000'000;
constexpr std::uint64_t kPageNs = 4000;

/// Nobody knows how long a walk will be. So it runs here until it has waited for pages as long as
/// the node would take, or until it looks like the last one, which would have.
void walk(Kernel& kernel, Call& call) {
  Costs& costs = Costs::of(kernel);
  if (kernel.body(&call.values, kFirstStrip, nullptr) < kFirstStrip || costs.is_resting()) return;
  const std::uint64_t page_ns = costs.offloaded > 0 ? costs.offloaded.load() : kPageNs;
  const std::uint64_t start = now_ns();
  const std::uint64_t cpu_at_start = now_ns(CLOCK_THREAD_CPUTIME_ID);
  std::uint64_t price_ns = kStartNs;
  std::uint64_t steps = 0;
  std::uint64_t elapsed = 0;
  for (std::uint64_t strip = kFirstStrip;;) {
    const std::uint64_t done = kernel.body(&call.values, strip, nullptr);
    steps += done;
    const std::uint64_t computed = now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_at_start;
    const std::uint64_t before = std::exchange(elapsed, now_ns() - start);
    const std::uint64_t waited = elapsed - std::min(elapsed, computed);
    if (done < strip) return costs.saved_ns.store(waited);
    strip = elapsed - before < kLongestStripNs ? strip * 2 : std::max(strip / 2, kFirstStrip);
    const std::uint64_t worth_ns =
        is_forced() ? UINT64_MAX : std::max(waited, costs.saved_ns.load());
    if ((!is_forced() && waited < std::max(computed, kStartNs)) || worth_ns < price_ns) continue;

    const Undisturbed undisturbed;
    Answer answer;
    ask_fard(kernel, call, 0, Pages{(worth_ns - kStartNs) / page_ns}, answer);
    price_ns = kStartNs + answer.pages.count * page_ns;
    if (!answer.has_run && price_ns > worth_ns) continue;
    std::span<const std::byte> rest = answer.outcomes.bytes();
    const std::optional<ParsedOutcome> outcome = ParsedOutcome::take(kernel.shape, rest);
    if (!outcome) return costs.rest();
    std::copy_n(outcome->state.begin(), kernel.shape.state_count, call.values.begin());
    costs.offloaded = (now_ns() - start - elapsed) / answer.pages.count + 1;
    costs.saved_ns = waited / steps * (steps + outcome->done);
    costs.rests = 0;
    return;
  }
}

void advance(Kernel* kernel, Call* call) {
  if (chunk_map::departures() == Pages{} || this_process().channel == nullptr ||
      !may_call_freely() || !loops::is_allowed())
    return;
  const kernel::ErrnoGuard keep_errno;
  if (kernel->shape.stream_count == 0) return walk(*kernel, *call);
  if (!Costs::of(*kernel).is_resting()) Scan(*kernel, *call).advance();
}

}  // namespace

FAR_EXPORT constinit const Runtime far_offload_1{&rules::offloads, advance};

}  // namespace far::shim::offloading
