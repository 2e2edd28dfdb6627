#include "runahead/explorer.h"

#include <algorithm>
#include <utility>

#include "runahead/machine/execute.h"

namespace far::runahead {
namespace {

using Exit = Block::Exit;

// In steps.
constexpr std::uint64_t kCostOfCall = 600;
constexpr std::uint64_t kCostOfCodeByte = 40;
constexpr std::uint64_t kCostOfBlock = 2;
/// A dead end that comes later is more likely the program's own.
constexpr std::uint64_t kLongestWrongWay = 2000;

constexpr unsigned kMostBackOuts = 8;
constexpr std::uint32_t kLongestRecord = 3;
constexpr std::uint32_t kMostPassedOver = 8;

}  // namespace

void Explorer::run(const Request& request, const Listener& listener) {
  memory_.begin_run();
  code_.begin_run();
  const std::uint64_t most_cost = cost() + request.most_steps;
  start(request.registers);
  std::uint32_t named = 0;
  std::uint32_t passed_over = 0;
  for (Entry* entry = &code_.at(request.registers.instruction);;) {
    const bool goes_on = execute(entry->block, state_, memory_);
    steps_ += entry->block.ops.size() + kCostOfBlock;
    entry = goes_on ? follow(*entry) : nullptr;
    if (entry == nullptr) entry = back_out();
    for (const Miss& miss : memory_.misses()) {
      passed_over = continues_scan(miss) ? passed_over + 1 : 0;
      if (passed_over > 0) continue;
      listener(miss);
      if (++named >= request.most_pages) return;
    }
    memory_.misses().clear();
    if (entry == nullptr || cost() >= most_cost || passed_over >= kMostPassedOver ||
        memory_.is_full() || code_.is_full()) {
      return;
    }
  }
}

void Explorer::start(const Registers& registers) {
  state_ = {};
  std::ranges::transform(registers.general, state_.registers.begin(), Value::of);
  state_.flags = Flags::of_rflags(registers.flags);
  state_.registers[thread_pointer] = find_thread_pointer(registers.robust_list);
  memory_.misses().clear();
  other_way_.from = nullptr;
  back_outs_ = 0;
  trails_ = {};
}

// A thread's control block starts with its own address, and has it again two words on.
Value Explorer::find_thread_pointer(std::uint64_t robust_list) {
  constexpr std::uint64_t kAlignment = 64;
  constexpr std::uint64_t kFarthest = 2048;
  for (std::uint64_t below = 0; below <= std::min(kFarthest, robust_list); below += kAlignment) {
    const std::uint64_t block = (robust_list - below) / kAlignment * kAlignment;
    const auto holds_it = [&](std::uint64_t address) {
      const Value word = memory_.load(address, sizeof address, 0);
      return word.is_known() && word.bits == block;
    };
    if (holds_it(block) && holds_it(block + 16)) return Value::of(block);
  }
  return {};
}

std::uint64_t Explorer::cost() const {
  return steps_ + memory_.calls() * kCostOfCall + code_.bytes_decoded() * kCostOfCodeByte;
}

Explorer::Entry* Explorer::follow(Entry& entry) {
  const Block& block = entry.block;
  if (block.exit == Exit::branch) {
    if (!state_.flags.decides(block.condition)) return take(entry, guess(entry));
    const bool is_taken = state_.flags.meets(block.condition);
    auto& counts = entry.history->counts;
    if (++counts[is_taken] == UINT8_MAX) {
      for (std::uint8_t& count : counts) count /= 2;
    }
    return take(entry, is_taken);
  }
  if (block.exit == Exit::jump) return take(entry, true);
  if (block.exit == Exit::stop) return nullptr;
  const Value target = state_.registers[destination];
  if (!target.is_known()) return follow_unknown(entry);
  const bool is_as_before = std::exchange(entry.history->destination, target.bits) == target.bits;
  return &code_.after(entry, is_as_before, target.bits);
}

Explorer::Entry* Explorer::follow_unknown(Entry& entry) {
  if (entry.block.exit == Exit::function_return) return nullptr;
  if (entry.history->destination != 0) return &code_.after(entry, true, entry.history->destination);
  if (entry.block.exit == Exit::indirect_jump) return nullptr;
  // The call is taken to return, having changed what the calling convention lets it.
  for (const unsigned scratch : {0, 1, 2, 6, 7, 8, 9, 10, 11}) state_.registers[scratch] = {};
  for (unsigned vector = 0; vector < kZeroVector; ++vector) state_.vectors[vector].known = 0;
  state_.registers[rsp].bits += sizeof(std::uint64_t);
  return take(entry, false);
}

Explorer::Entry* Explorer::take(Entry& branch, bool is_taken) {
  return &code_.after(branch, is_taken, is_taken ? branch.block.target : branch.block.end);
}

// By chance and not by majority, so that a loop on unknown data ends, and a merge draws on both
// sides.
bool Explorer::guess(Entry& branch) {
  std::array<unsigned, 2> counts{branch.history->counts[0], branch.history->counts[1]};
  // Compilers put the likely way first.
  if (counts[0] + counts[1] == 0) counts = {branch.block.target < branch.block.end ? 1U : 15U, 1};
  const bool is_taken = random_() % (counts[0] + counts[1]) < counts[1];
  std::copy_n(state_.registers.begin(), k0, other_way_.registers.begin());
  other_way_.from = &branch;
  other_way_.is_taken = !is_taken;
  other_way_.step = steps_;
  return is_taken;
}

// The wrong way's stores stay, but most were to the stack below.
Explorer::Entry* Explorer::back_out() {
  Entry* branch = std::exchange(other_way_.from, nullptr);
  if (branch == nullptr || steps_ - other_way_.step > kLongestWrongWay ||
      ++back_outs_ > kMostBackOuts) {
    return nullptr;
  }
  std::uint8_t& count = branch->history->counts[other_way_.is_taken];
  if (branch->history->counts == std::array<std::uint8_t, 2>{}) ++count;
  std::ranges::copy(other_way_.registers, state_.registers.begin());
  state_.flags = {};
  return take(*branch, other_way_.is_taken);
}

bool Explorer::continues_scan(const Miss& miss) {
  Trail& trail = trails_[miss.instruction % trails_.size()];
  const bool is_adjacent = miss.page == trail.page + Pages{1} || miss.page + Pages{1} == trail.page;
  trail = {miss.page, is_adjacent ? trail.adjacent + 1 : 0};
  return trail.adjacent >= kLongestRecord;
}

}  // namespace far::runahead
