#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/units.h"
#include "policies/tuning/footprint.h"

namespace far::cli {

struct ProcessPage {
  std::uint32_t process = 0;
  PageNumber page;

  auto operator<=>(const ProcessPage&) const = default;
};

/// Measures reuse where no accessed bit can be seen. It picks some pages of each object by their
/// hash, and goes round them. One that is local at its turn is evicted, and its wait until it comes
/// back is one sample.
///
/// A program that stalls now and races later would make uniform reads look skewed. So each object
/// has its own clock for waits, which each return moves on by one over the number then watched.
class Sampler {
 public:
  void on_filled(std::uint32_t process, PageRange range, std::size_t object, double now);
  void on_cleared(std::uint32_t process, PageRange range, double now);
  void on_evicted(std::uint32_t process, PageRange range, double now);
  /// Returns whether this is only pages that were evicted for samples.
  bool on_arrived(std::uint32_t process, PageRange range, double now);

  /// Goes on by up to `rounds`, and returns up to `most` pages to evict.
  std::vector<ProcessPage> advance(double rounds, std::size_t most, double now);
  double rounds() const { return rounds_; }

  struct Window {
    double start = 0;
    double end = 0;
    /// How often the sampler went round in it.
    double rounds = 0;
  };
  /// Call it once every page has been cleared.
  tuning::FootprintCurve footprint(std::size_t object, double size, Window window) const;

 private:
  struct Moment {
    double seconds = 0;
    /// On the object's clock.
    double uses = 0;
  };
  struct Sample {
    std::size_t object = 0;
    bool absent = false;
    bool asked_to_leave = false;
    std::optional<Moment> watched_since;
  };
  /// A time in which a page went unused.
  struct Watch {
    std::uint64_t page_hash = 0;
    Moment start;
    Moment end;
    bool ended_in_use = false;
  };
  struct OfObject {
    /// One page in 2^level is sampled.
    int level = 3;
    std::size_t samples = 0;
    std::size_t watched = 0;
    double uses = 0;
    /// In the order in which they ended.
    std::vector<Watch> watches;
  };
  using Samples = std::map<ProcessPage, Sample>;

  void start_watch(Sample& sample, double now);
  void end_watch(Samples::value_type& sample, double now, bool in_use);
  Samples::iterator drop(Samples::iterator sample, double now);
  void thin(std::size_t object, double now);

  Samples samples_;
  /// The same pages by their hash, which spreads an object's turns over a round.
  std::map<std::uint64_t, ProcessPage> turns_;
  std::map<std::size_t, OfObject> objects_;
  double rounds_ = 0;
};

}  // namespace far::cli
