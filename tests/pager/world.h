#pragma once

#include <map>
#include <mutex>
#include <random>
#include <string>
#include <string_view>

#include "base/error.h"
#include "client/pager/layout/address_space.h"
#include "tests/store/simulated_cluster.h"

namespace far::testing {

/// What one run of the simulation includes.
struct Scenario {
  Bytes budget = mib(1);
  std::string config;
  Pages address_space = kChunkPages * 4;
  Pages longest_range{300};
  /// For each of two nodes.
  Bytes node_capacity = mib(64);
  std::size_t operations = 1500;
  /// The rest are calls. Few touches leave more threads free to race with a call.
  std::uint64_t touch_percent = 65;

  /// Only calls under which the budget must hold at every instant.
  bool steady = false;
  bool stops = false;
  bool kills_daemon = false;
  /// Often, while an event waits for a task.
  bool kills_in_mid_task = false;
  bool loses_node = false;
  bool huge_pages = false;
  /// Each process has an interpreter, and half of the touches are scattered.
  bool runahead = false;
  /// Most touches are gathers and scatters. The config must have short lines.
  bool rows = false;
  /// Who is said to make each mapping.
  shim::Owner owner = shim::Owner::program;
  std::size_t movers = 0;
  bool encrypts = false;
  KernelQuirks quirks;
  /// Such a run cannot be replayed.
  bool real_evictor_threads = false;
  bool real_movers = false;
};

/// How often each race happened, by name.
using Sightings = std::map<std::string_view, std::uint64_t>;

/// The seed, the clock and the notes that every part of one run shares.
class World {
 public:
  World(Scenario its_scenario, std::uint64_t seed, Sightings& sightings)
      : scenario(std::move(its_scenario)), cluster(seed), random_(~seed), sightings_(sightings) {}

  std::uint64_t pick(std::uint64_t below) { return random_() % below; }
  bool one_in(std::uint64_t count) { return pick(count) == 0; }
  Instant now() const { return cluster.now(); }
  Instant within(Duration longest) { return now() + Duration(pick(longest.count())); }
  std::uint64_t unique_number() { return ++last_number_; }

  /// Unlike any other, in most stripes.
  std::uint64_t unique_content() { return unique_number() * 0x9e3779b97f4a7c15; }

  /// Counts `race` if it `happened`, and returns that.
  bool saw(std::string_view race, bool happened = true) {
    if (happened) ++sightings_[race];
    return happened;
  }
  /// Adds a step to the fingerprint of the run, and prints it if FAR_TRACE is set.
  void trace(std::uint64_t process, std::string_view step, PageRange range = {}) {
    for (const std::uint64_t word :
         {process, step.size(), range.first.index, range.end.index,
          static_cast<std::uint64_t>(now().time_since_epoch().count())}) {
      fingerprint = (fingerprint ^ word) * 0x100000001b3;
    }
    if (!tracing_) return;
    fmt::print(stderr, "{} process {} {} {} {}\n", now().time_since_epoch().count() / 1000, process,
               step, range.first.index, range.end.index);
  }

  const Scenario scenario;
  SimulatedCluster cluster;
  /// Held in the simulated kernel, which real threads enter too; never in the pager.
  std::mutex kernel_lock;
  std::uint64_t fingerprint = 0;
  std::size_t operations_left = scenario.operations;

 private:
  std::mt19937_64 random_;
  Sightings& sightings_;
  std::uint64_t last_number_ = 0;
  bool tracing_ = std::getenv("FAR_TRACE") != nullptr;
};

}  // namespace far::testing
