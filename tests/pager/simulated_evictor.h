#pragma once

#include <functional>
#include <optional>
#include <set>
#include <thread>

#include "base/mapping.h"
#include "proto/shim_channel.h"
#include "tests/pager/simulated_kernel.h"

namespace far::testing {

/// The shim's evictor, which makes one system call at each step. It can run its tasks on a real
/// thread, and then only the Channel's own atomics order what it writes there.
class SimulatedEvictor {
 public:
  /// `discards` holds a number for each discard of the process that has not finished.
  SimulatedEvictor(World& world, SimulatedKernel& kernel, const std::set<std::uint64_t>& discards,
                   Bytes line_area_size);
  SimulatedEvictor(const SimulatedEvictor&) = delete;
  SimulatedEvictor& operator=(const SimulatedEvictor&) = delete;
  ~SimulatedEvictor();

  shim::Channel& channel() const { return *memory_.as<shim::Channel>(); }
  std::span<std::byte> line_memory() const {
    return memory_.bytes().subspan(std::min(memory_.bytes().size(), shim::kLineAreaOffset));
  }
  shim::LineArea& line_area() const {
    return *reinterpret_cast<shim::LineArea*>(line_memory().data());
  }
  Pages line_caches_size() const;
  /// Call with the kernel's lock. Returns whether it did anything.
  bool step();
  /// Whether it is between a nudge and the end of that task.
  bool in_task() const { return in_task_; }
  bool real_thread_is_busy() const;

  bool nudged = false;
  bool nudged_daemon = false;

 private:
  static constexpr std::uint32_t kThread = 1000;
  static constexpr std::size_t kMostWaits = 64;

  void run_real_thread();
  std::unique_lock<std::mutex> enter_kernel();
  /// Returns false once there is no task to go on with.
  bool advance_task();
  void survey();
  /// One step of a move, which takes three. Gives its result after the last.
  std::optional<Progress> try_move(const std::function<Progress()>& move);
  void evict_part();
  shim::Outcome refusal_of(PageNumber page, int code);
  void install();
  bool unshare();
  bool follow_settling();

  World& world_;
  SimulatedKernel& kernel_;
  const std::set<std::uint64_t>& discards_;
  Mapping memory_;
  bool in_task_ = false;
  /// Set by whichever thread runs the task.
  std::atomic<bool> owes_nudge_ = false;
  std::deque<PageNumber> busy_;
  std::optional<std::uint32_t> settling_round_;
  std::set<std::uint64_t> suspects_;

  /// How far the running task has got.
  struct Cursor {
    std::size_t next_run = 0;
    std::size_t next_install = 0;
    std::size_t position = 0;
    PageRange rest;
    Pages reach = kChunkPages;
    bool interrupted = false;
    bool has_lock = false;
    std::size_t waits = 0;
    std::optional<Progress> moved;
    std::vector<std::uint64_t> contents;
  };
  std::optional<Cursor> cursor_;

  std::atomic<std::uint32_t> tasks_given_ = 0;
  std::atomic<std::uint32_t> tasks_ended_ = 0;
  std::atomic<bool> stopping_ = false;
  std::jthread real_thread_;
};

}  // namespace far::testing
