#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {
namespace {

/// Lines leave in the order in which they came.
class Fifo final : public Replacement {
 public:
  bool holds(LineId line) const override { return lines_.holds(line); }
  void insert(LineId line, const Arrival& /*arrival*/) override { lines_.push(queue_, line, {}); }
  void erase(LineId line) override { lines_.remove(queue_, line); }
  std::optional<LineId> coldest() override { return queue_.front(); }

 private:
  struct Stateless {};

  LineTable<Stateless> lines_;
  LineQueue queue_;
};

}  // namespace

std::unique_ptr<Replacement> make_fifo(CacheShape /*shape*/) { return std::make_unique<Fifo>(); }

}  // namespace far
