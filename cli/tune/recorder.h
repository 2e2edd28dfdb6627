#pragma once

#include <algorithm>
#include <set>

#include "cli/tune/fetch_pattern.h"
#include "cli/tune/page_map.h"
#include "cli/tune/row_watch.h"
#include "cli/tune/sampler.h"
#include "policies/tuning/stretches.h"
#include "proto/shim_profile.h"

namespace far::cli {

/// Turns fard's trace of a job into a profile, as the trace arrives. It keeps a bounded number of
/// epochs, which grow longer as the run does. Times are nanoseconds on the trace's clock.
class Recorder {
 public:
  explicit Recorder(std::int64_t start) : start_(start) {}

  void add(const shim::TraceEvent& event);
  /// The pages that fard should evict next.
  std::vector<ProcessPage> probes(std::int64_t now);
  /// Beyond what the probes have caused.
  bool has_paged() const { return std::min(fetched_, pushed_out_) >= Pages{64}; }

  /// Gives `profile` its time, objects and stretches; its budget must be set. `describe` gives an
  /// object's context and calls from its place in the ContextTable.
  void finish(std::int64_t now, const std::function<tuning::Object(std::size_t)>& describe,
              tuning::Profile& profile);

 private:
  /// In pages, but for the last two.
  struct Activity {
    double arrived = 0;
    double fresh = 0;
    double fetched = 0;
    double prefetched = 0;
    double size = 0;
    bool mapped = false;
    bool unmapped = false;

    void absorb(const Activity& later);
  };
  struct Tally {
    double size = 0;
    double evicted = 0;
    double written = 0;
    double last_fault = -1;
    double last_fetch = 0;
    tuning::Object facts;
    FetchPattern pattern;
    std::vector<Activity> epochs;
  };

  void move_to(std::int64_t now);
  void lengthen_epochs();
  Activity& activity(std::size_t object);
  void postpone_birth(std::size_t object);
  void fill(std::uint32_t process, PageRange range);
  void clear(std::uint32_t process, PageRange range, const PageMap::Visit& visit = {});
  void unmap(std::uint32_t process, PageRange range);
  void map(std::uint32_t process, PageRange range, std::size_t object);
  void move(std::uint32_t process, PageRange source, PageNumber target);
  void bridge_pause(Tally& tally) const;
  void arrive(const shim::TraceEvent& event);
  std::vector<tuning::EpochRun> find_stretches(const std::vector<std::size_t>& followed);
  tuning::Use use_in(std::size_t object, tuning::EpochRun run, std::size_t earlier_first) const;

  std::int64_t start_;
  double now_ = 0;
  double stalled_ = 0;
  double probe_cost_ = 0;
  double last_probed_ = 0;
  double epoch_seconds_ = 0.004;
  Pages fetched_;
  Pages pushed_out_;
  /// Asked to leave, and not yet seen to.
  std::set<ProcessPage> probed_;
  /// How often the sampler had gone round as each epoch began.
  std::vector<double> epochs_{0.0};
  std::map<std::uint32_t, PageMap> processes_;
  /// By place in the ContextTable plus one; zero is the rest of the heap.
  std::map<std::size_t, Tally> objects_;
  Sampler sampler_;
  RowWatch rows_;
};

}  // namespace far::cli
