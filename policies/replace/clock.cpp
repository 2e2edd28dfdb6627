#include <utility>

#include "policies/replace/ghosts.h"
#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {
namespace {

/// FIFO with a second chance. No accessed bit is visible, so a line counts as referenced when it
/// is missed soon after it was evicted.
class SecondChance final : public Replacement {
 public:
  explicit SecondChance(CacheShape shape) : ghosts_(shape.capacity) {}

  bool holds(LineId line) const override { return lines_.holds(line); }

  void insert(LineId line, const Arrival& arrival) override {
    const auto back = ghosts_.read(arrival.ghost);
    const bool referenced = !arrival.prefetched && back && back->absence < held_;
    lines_.push(ring_, line, {static_cast<std::uint16_t>(arrival.size.count), referenced});
    held_ += arrival.size;
  }

  void erase(LineId line) override { held_ -= Pages{lines_.remove(ring_, line).pages}; }

  Ghost evict(LineId line) override {
    const Pages size{lines_[line].pages};
    erase(line);
    return ghosts_.on_eviction(size, 0);
  }

  const Ghosts* ghosts() const override { return &ghosts_; }

  std::optional<LineId> coldest() override {
    while (!ring_.empty() && spare(ring_.oldest)) lines_.rotate(ring_);
    return ring_.front();
  }

  LineId coldest_of(std::span<const LineId> lines) override {
    for (const LineId line : lines) {
      if (!spare(line)) return line;
    }
    return lines.front();
  }

 private:
  struct State {
    std::uint16_t pages = 0;
    bool referenced = false;
  };

  bool spare(LineId line) { return std::exchange(lines_[line].referenced, false); }

  LineTable<State> lines_;
  LineQueue ring_;
  Ghosts ghosts_;
  Pages held_;
};

}  // namespace

std::unique_ptr<Replacement> make_clock(CacheShape shape) {
  return std::make_unique<SecondChance>(shape);
}

}  // namespace far
