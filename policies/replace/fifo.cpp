#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {
namespace {

/// Lines leave in the order in which they came.
class Fifo final : public Replacement {
 public:
  explicit Fifo(CacheShape shape) : ghosts_(shape.capacity) {}

  bool holds(LineId line) const override { return lines_.holds(line); }
  void insert(LineId line, const Arrival& arrival) override {
    lines_.push(queue_, line, static_cast<std::uint16_t>(arrival.size.count));
  }
  void erase(LineId line) override { lines_.remove(queue_, line); }
  /// It has no use for ghosts itself, but budgets follow them.
  Ghost evict(LineId line) override {
    return ghosts_.on_eviction(Pages{lines_.remove(queue_, line)}, 0);
  }
  const Ghosts* ghosts() const override { return &ghosts_; }
  std::optional<LineId> coldest() override { return queue_.front(); }

 private:
  /// Each line's pages.
  LineTable<std::uint16_t> lines_;
  LineQueue queue_;
  Ghosts ghosts_;
};

}  // namespace

std::unique_ptr<Replacement> make_fifo(CacheShape shape) { return std::make_unique<Fifo>(shape); }

}  // namespace far
