#pragma once

#include <optional>
#include <random>
#include <utility>

#include "runahead/code_cache.h"
#include "runahead/shortcuts.h"
#include "runahead/snapshot.h"

namespace far::runahead {

/// Chooses the block that comes after each. Where a jump depends on a missing page, it can guess
/// from how that jump has gone before. Every call returns null at a dead end.
class Walker {
 public:
  using Entry = CodeCache::Entry;

  Walker(CodeCache& code, State& state, Memory& memory, Shortcuts& shortcuts)
      : code_(code), state_(state), memory_(memory), shortcuts_(shortcuts) {}

  /// Call before each walk that guesses.
  void start();
  /// Chance then goes as it did after the last call.
  void repeat_guesses() { random_.seed(); }
  /// The guesses so far were good enough.
  void on_miss();

  /// Also null if the way is unknown.
  Entry* follow(Entry& entry);
  /// Guesses where it must, and takes shortcuts. `step` is the caller's clock.
  Entry* go_on(Entry& entry, std::uint64_t step);
  /// Blames the guesses since the last miss, and guesses again at the first of them.
  Entry* back_out();

 private:
  struct Guess {
    CodeCache::History* history = nullptr;
    bool is_taken = false;
  };

  Entry* take(Entry& branch, bool is_taken) {
    return &code_.after(branch, is_taken, is_taken ? branch.block.target : branch.block.end);
  }
  Entry* guess(Entry& entry);
  /// As if the function had returned, having changed what the calling convention lets it.
  Entry* skip_call(Entry& entry, Value result);
  Entry* pass_system_call(Entry& entry);
  bool guess_branch(const Entry& branch);
  void judge_guesses(bool were_good);

  CodeCache& code_;
  State& state_;
  Memory& memory_;
  Shortcuts& shortcuts_;
  /// Since the last miss, with the first of them in `fork_`.
  std::vector<Guess> guesses_;
  Entry* fork_ = nullptr;
  std::optional<Snapshot> at_fork_;
  PageNumber last_spared_;
  std::minstd_rand random_;
};

[[gnu::always_inline]] inline Walker::Entry* Walker::follow(Entry& entry) {
  using Exit = Block::Exit;
  const Block& block = entry.block;
  if (block.exit == Exit::branch) {
    if (!state_.flags.decides(block.condition)) return nullptr;
    const bool is_taken = state_.flags.meets(block.condition);
    auto& counts = entry.history->counts;
    if (++counts[is_taken] == UINT8_MAX) {
      for (std::uint8_t& count : counts) count /= 2;
    }
    return take(entry, is_taken);
  }
  if (block.exit == Exit::jump) return take(entry, true);
  const Value target = state_.registers[destination];
  if (block.exit == Exit::stop || !target.is_known()) return nullptr;
  const bool is_as_before = std::exchange(entry.history->destination, target.bits) == target.bits;
  return &code_.after(entry, is_as_before, target.bits);
}

[[gnu::always_inline]] inline Walker::Entry* Walker::go_on(Entry& entry, std::uint64_t step) {
  if (entry.block.calls) {
    if (const Shortcuts::Call* call = shortcuts_.on_call(entry.block.end, state_, step))
      return skip_call(entry, call->result);
  } else if (entry.block.exit == Block::Exit::function_return) {
    shortcuts_.on_return(state_, step);
  }
  Entry* next = follow(entry);
  return next != nullptr ? next : guess(entry);
}

}  // namespace far::runahead
