#include <algorithm>

#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {
namespace {

/// FIFO, except that a prefetched line goes as soon as its stream has passed it.
class DropBehind final : public Replacement {
 public:
  bool holds(LineId line) const override { return lines_.holds(line); }

  void insert(LineId line, const Arrival& arrival) override {
    lines_.push(kept_, line, arrival.prefetched ? State::prefetched : State::missed);
  }

  void on_passed(LineId line) override {
    if (lines_[line] != State::prefetched) return;
    lines_.remove(kept_, line);
    lines_.push(passed_, line, State::passed);
  }

  void erase(LineId line) override { lines_.remove(is_passed(line) ? passed_ : kept_, line); }
  std::optional<LineId> coldest() override { return (passed_.empty() ? kept_ : passed_).front(); }

  LineId coldest_of(std::span<const LineId> lines) override {
    const auto passed = std::ranges::find_if(lines, [&](LineId line) { return is_passed(line); });
    return passed == lines.end() ? lines.front() : *passed;
  }

  std::optional<LineId> unwanted() const override { return passed_.front(); }

 private:
  enum class State : std::uint8_t { missed, prefetched, passed };

  bool is_passed(LineId line) const { return lines_[line] == State::passed; }

  LineTable<State> lines_;
  LineQueue kept_;
  LineQueue passed_;
};

}  // namespace

std::unique_ptr<Replacement> make_drop_behind(CacheShape /*shape*/) {
  return std::make_unique<DropBehind>();
}

}  // namespace far
