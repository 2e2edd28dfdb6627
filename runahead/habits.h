#pragma once

#include <cstdlib>

#include "runahead/machine/memory.h"

namespace far::runahead {

/// What has been seen of the instructions that miss.
class Habits {
 public:
  /// More adjacent pages than this are no record, but a scan or a list.
  static constexpr int kLongestRecord = 3;

  /// The pages that an instruction which goes through memory in order is likely to need next.
  struct Sequel {
    std::int64_t stride = 0;
    int count = 0;
  };

  /// Gives no pages unless the miss continues such a walk.
  Sequel on_miss(const Miss& miss) {
    Trail& trail = trails_[place_of(miss.instruction)];
    const auto stride = static_cast<std::int64_t>(miss.page.index - trail.last.index);
    if (stride == 0) return {};
    // Other fetches may have taken some pages of a walk that is known.
    const int reach = trail.in_order < kLongestRecord ? 1 : 1 << kMostDoublings;
    trail = {miss.page, std::abs(stride) > reach
                            ? 0
                            : std::min(trail.in_order + 1, kLongestRecord + kMostDoublings)};
    if (trail.in_order < kLongestRecord) return {};
    return {stride > 0 ? 1 : -1, 1 << (trail.in_order - kLongestRecord)};
  }

  /// Notes whether what the instruction loaded led to a further miss.
  void on_followed(std::uint64_t instruction, bool led_on) {
    std::uint8_t& barren = barren_[place_of(instruction)];
    barren = led_on ? 0 : std::min<std::uint8_t>(barren + 1, kMostBarren);
    chain_ends_[place_of(instruction)] = barren == kMostBarren;
  }
  /// Those whose loads have long led to none.
  const Memory::Instructions& chain_ends() const { return chain_ends_; }
  bool ends_chain(std::uint64_t instruction) const { return chain_ends_[place_of(instruction)]; }

 private:
  static constexpr int kMostDoublings = 5;
  static constexpr std::uint8_t kMostBarren = 32;

  struct Trail {
    PageNumber last;
    int in_order = 0;
  };

  static std::size_t place_of(std::uint64_t instruction) {
    return instruction % Memory::kInstructionPlaces;
  }

  std::array<Trail, Memory::kInstructionPlaces> trails_{};
  std::array<std::uint8_t, Memory::kInstructionPlaces> barren_{};
  Memory::Instructions chain_ends_;
};

}  // namespace far::runahead
