#include "runahead/walker.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

namespace far::runahead {
namespace {

using Exit = Block::Exit;

/// After one miss. Later ones are not judged.
constexpr std::size_t kMostGuesses = 32;
/// More guesses at one branch, with no miss between, are a loop on unknown data.
constexpr int kMostUsualGuesses = 2;
constexpr int kSafeGuesses = 100;
/// So it is taken only once the usual way has led to dead ends.
constexpr float kChanceOfRare = 0.0002F;

}  // namespace

void Walker::start() { guesses_.clear(); }

void Walker::on_miss() {
  judge_guesses(true);
  shortcuts_.on_miss();
}

void Walker::judge_guesses(bool were_good) {
  for (const auto [history, is_taken] : guesses_) {
    if (++(were_good ? history->successes : history->failures)[is_taken] < UINT8_MAX) continue;
    for (auto* counts : {&history->successes, &history->failures}) {
      for (std::uint8_t& count : *counts) count /= 2;
    }
  }
  guesses_.clear();
}

Walker::Entry* Walker::guess(Entry& entry) {
  const Exit exit = entry.block.exit;
  if (!state_.registers[rsp].is_known()) return nullptr;
  if (exit == Exit::branch) {
    // A record that was not worth reading shows progress, as a missing one does.
    if (std::exchange(last_spared_, memory_.last_spared()) != memory_.last_spared())
      judge_guesses(true);
    if (guesses_.empty()) {
      // A snapshot takes as long as a short stretch of the walk.
      const auto& successes = entry.history->successes;
      const auto& failures = entry.history->failures;
      const bool is_safe =
          failures[0] + failures[1] == 0 && successes[0] + successes[1] >= kSafeGuesses;
      fork_ = is_safe ? nullptr : &entry;
      if (!is_safe) at_fork_.emplace(state_, memory_);
    }
    const bool is_taken = guess_branch(entry);
    if (guesses_.size() < kMostGuesses) guesses_.push_back({entry.history, is_taken});
    return take(entry, is_taken);
  }
  if (entry.block.calls_kernel) return pass_system_call(entry);
  if (exit != Exit::indirect_call && exit != Exit::indirect_jump) return nullptr;
  if (entry.history->destination != 0) return &code_.after(entry, true, entry.history->destination);
  return exit == Exit::indirect_call ? skip_call(entry, {}) : nullptr;
}

Walker::Entry* Walker::skip_call(Entry& entry, Value result) {
  for (const unsigned scratch : {1, 2, 6, 7, 8, 9, 10, 11}) state_.registers[scratch] = {};
  for (unsigned vector = 0; vector < kZeroVector; ++vector) state_.vectors[vector].known = 0;
  state_.registers[rax] = result;
  state_.registers[rsp].bits += sizeof(std::uint64_t);
  return take(entry, false);
}

// Only those that tell the program nothing, and that it does not expect to wait in. None is made.
Walker::Entry* Walker::pass_system_call(Entry& entry) {
  auto& registers = state_.registers;
  const std::uint64_t call = registers[rax].is_known() ? registers[rax].bits : UINT64_MAX;
  const bool wakes = call == SYS_futex && registers[rsi].is_known(UINT32_MAX) &&
                     (registers[rsi].bits & INT8_MAX) == FUTEX_WAKE;
  if (call == SYS_write || call == SYS_pwrite64) {
    registers[rax] = registers[rdx];
  } else if (call == SYS_madvise || call == SYS_munmap || wakes) {
    registers[rax] = Value::of(0);
  } else {
    // Only a program that is giving up makes these. Any other call is no fault of the guesses.
    if (call != SYS_rt_sigprocmask && call != SYS_gettid && call != SYS_exit_group)
      guesses_.clear();
    return nullptr;
  }
  registers[rcx] = registers[r8 + 3] = {};
  return take(entry, false);
}

bool Walker::guess_branch(const Entry& branch) {
  const CodeCache::History& history = *branch.history;
  const bool is_in_loop =
      guesses_.size() == kMostGuesses ||
      std::ranges::count(guesses_, &history, &Guess::history) >= kMostUsualGuesses;
  std::array weights{static_cast<float>(history.counts[0]), static_cast<float>(history.counts[1])};
  const float total = weights[0] + weights[1];
  for (const bool is_taken : {false, true}) {
    float& weight = weights[is_taken];
    // A rare way often ends in an error, but it may be the way out of the loop. Between two common
    // ways chance decides, so that a merge draws on both of its lists.
    if (weight * 4 < total) weight = is_in_loop && weight > 0 ? total / 4 : total * kChanceOfRare;
    // Compilers put the likely way first.
    if (total == 0) weight = is_taken && branch.block.target >= branch.block.end ? 0.1F : 1;
    const float good = static_cast<float>(history.successes[is_taken]) + 1;
    const float share = good / (good + static_cast<float>(history.failures[is_taken]));
    weight *= share * share * share * share;
  }
  return std::uniform_real_distribution<float>(0, weights[0] + weights[1])(random_) < weights[1];
}

Walker::Entry* Walker::back_out() {
  if (guesses_.empty()) return nullptr;
  judge_guesses(false);
  if (fork_ == nullptr) return nullptr;
  at_fork_->restore(state_, memory_);
  return guess(*fork_);
}

}  // namespace far::runahead
