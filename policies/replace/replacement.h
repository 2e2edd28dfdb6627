#pragma once

#include <memory>
#include <optional>
#include <span>

#include "policies/replace/ghosts.h"
#include "policies/replace/line.h"

namespace far {

/// Chooses which lines of one section leave local memory; sets are the LineCache's business.
/// Every line passed in is held, except to holds() and insert().
class Replacement {
 public:
  virtual ~Replacement() = default;
  virtual bool holds(LineId line) const = 0;
  virtual void insert(LineId line, const Arrival& arrival) = 0;
  virtual void on_passed(LineId /*line*/) {}
  virtual bool join(std::span<const LineId> /*lines*/) { return false; }
  virtual std::optional<Pages> loop_overflow() const { return {}; }
  virtual void erase(LineId line) = 0;
  /// Erases a line that is leaving for far memory, and may come back.
  virtual Ghost evict(LineId line) {
    erase(line);
    return Ghost::none;
  }
  /// What reads the ghosts that evict() returns, if it returns any.
  virtual const Ghosts* ghosts() const { return nullptr; }
  /// The next line to evict; nothing only when none is held.
  virtual std::optional<LineId> coldest() = 0;
  /// The same among a few lines of one set, given oldest first.
  virtual LineId coldest_of(std::span<const LineId> lines) { return lines.front(); }
  /// A line that should go even though there is room.
  virtual std::optional<LineId> unwanted() const { return {}; }
};

struct CacheShape {
  Pages line;
  Pages capacity;
};

std::unique_ptr<Replacement> make_fifo(CacheShape shape);
std::unique_ptr<Replacement> make_clock(CacheShape shape);
std::unique_ptr<Replacement> make_drop_behind(CacheShape shape);
std::unique_ptr<Replacement> make_s3_fifo(CacheShape shape);

}  // namespace far
