#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "policies/prefetch/plan.h"

namespace far {

/// Keeps windows ahead of a program that walks with one stride. The further the program has come,
/// the further ahead it fetches. Places are counted in strides, so both directions look the same.
class Stream {
 public:
  Stream() = default;
  /// Starts just before a miss of `line`, which advance() is given next.
  Stream(std::int64_t line, std::int64_t stride, Pages line_size);

  /// Whether this access is the stream's own progress: a use of a line that it asked for, or, if
  /// its markers were skipped, a miss just past them all.
  bool expects(const Access& access) const;
  /// Whether a walk with this stride, seen at `line`, is this stream after an interruption.
  bool resembles(std::int64_t line, std::int64_t stride) const;
  /// Moves to an access that it expects or resembles, and fetches at most `limit` lines past it.
  PrefetchPlan advance(const Access& access, std::int64_t limit);
  /// Halves how far ahead it fetches, and keeps the next advance() from adding to that.
  void doubt();

  /// Before the first advance(), says that the walk is out of order, and starts it `depth` ahead.
  void sweep(std::int64_t depth);

  /// Whether it is a sweep, and a miss of `line` is only its disorder.
  bool is_sweeping(std::int64_t line) const;
  /// Whether it and a walk with this stride, seen at `line`, take every line between them.
  bool interlocks(std::int64_t line, std::int64_t stride) const;
  bool is_near(std::int64_t line, std::int64_t distance) const;
  /// Whether `line`, which it expects, is in a chunk that it asked for whole.
  bool asked_for_chunk_of(std::int64_t line) const;
  bool is_contiguous() const { return stride_ == 1 || stride_ == -1; }
  std::int64_t travelled() const { return travelled_; }
  std::int64_t ahead() const { return front_ - position_ - 1; }

 private:
  std::int64_t line_at(std::int64_t place) const { return origin_ + place * stride_; }
  /// The line's place, if it is on the stream's way, past its position and not past `last`.
  std::optional<std::int64_t> place_of(std::int64_t line, std::int64_t last) const;
  std::int64_t step() const;
  std::int64_t round_to_boundary(std::int64_t place) const;
  void deepen(std::int64_t progress, std::int64_t limit);
  Window take_passed();
  void fill(PrefetchPlan& plan);

  std::int64_t origin_ = 0;
  /// Zero in a stream that was never started.
  std::int64_t stride_ = 0;
  std::int64_t position_ = 0;
  /// The first place not asked for.
  std::int64_t front_ = 0;
  std::int64_t depth_ = 0;
  std::int64_t first_unpassed_ = 0;
  std::int64_t last_marker_ = 0;
  std::int64_t travelled_ = 0;
  /// Where its latest series of whole chunks starts and ends.
  std::int64_t first_whole_ = 0;
  std::int64_t end_of_whole_ = 0;
  std::int32_t chunk_lines_ = 0;
  bool doubted_ = false;
  bool sweeps_ = false;
};

}  // namespace far
