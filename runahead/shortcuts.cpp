#include "runahead/shortcuts.h"

#include <algorithm>
#include <utility>

namespace far::runahead {
namespace {

using Verdict = Shortcuts::Call::Verdict;

constexpr std::size_t kMostFrames = 256;
/// In returns.
constexpr std::uint32_t kRiskOfMiss = 64;
/// A call that is made less often may only have been lucky not to miss.
constexpr std::uint32_t kFewestReturns = 4;

}  // namespace

void Shortcuts::start_walk(bool skips) {
  frames_.clear();
  ++walk_;
  skips_ = skips;
}

const Shortcuts::Call* Shortcuts::on_call(std::uint64_t return_address, const State& state,
                                          std::uint64_t step) {
  // A thread's stack ends at its thread pointer, so that this is the same in every thread.
  const std::uint64_t stack = state.registers[rsp].bits;
  const std::uint64_t depth = state.registers[thread_pointer].bits - stack;
  const std::uint64_t key = (return_address + (depth << 32U)) * 0x9e3779b97f4a7c15ULL;
  Call& call = calls_[(key >> 32U) % calls_.size()];
  if (call.key != key) {
    if (call.verdict == Verdict::skipped) return nullptr;
    call = {key};
  }
  if (skips_ && call.verdict == Verdict::skipped) return &call;
  if (frames_.size() < kMostFrames) frames_.push_back({&call, stack, step});
  return nullptr;
}

void Shortcuts::on_return(const State& state, std::uint64_t step) {
  for (; !frames_.empty() && frames_.back().stack < state.registers[rsp].bits; frames_.pop_back()) {
    Call& call = *frames_.back().call;
    const Value result = state.registers[rax];
    if (call.walk == 0) call.result = result;
    call.result.known &= result.known & ~(result.bits ^ call.result.bits);
    if (std::exchange(call.walk, walk_) != walk_) call.returns = call.steps = 0;
    ++call.returns;
    if (call.risk > 0) --call.risk;
    call.steps += step - frames_.back().step;
  }
}

void Shortcuts::on_miss() {
  for (const Frame& frame : frames_) {
    frame.call->risk = std::min(frame.call->risk + kRiskOfMiss, kRiskOfMiss * 4);
    // It was made only because the walk takes no shortcut.
    if (frame.call->verdict == Verdict::skipped) frame.call->verdict = Verdict::untried;
  }
}

Shortcuts::Call* Shortcuts::costliest(std::uint64_t least_steps) {
  const auto saving = [&](const Call& call) {
    return call.verdict == Verdict::untried && call.walk == walk_ && call.risk == 0 &&
                   call.returns >= kFewestReturns
               ? call.steps
               : 0;
  };
  Call& best = *std::ranges::max_element(calls_, {}, saving);
  return saving(best) > least_steps ? &best : nullptr;
}

bool Shortcuts::has_any() const {
  return std::ranges::count(calls_, Verdict::skipped, &Call::verdict) > 0;
}

void Shortcuts::begin_lesson() {
  ++lessons_;
  for (Call& call : calls_) {
    if (call.verdict == Verdict::needed && (lessons_ & low_bits(call.failures)) == 0)
      call.verdict = Verdict::untried;
  }
}

void Shortcuts::forget() {
  for (Call& call : calls_) {
    if (call.verdict == Verdict::skipped) call = {};
  }
}

}  // namespace far::runahead
