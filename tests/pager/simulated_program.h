#pragma once

#include <functional>

#include "tests/pager/simulated_evictor.h"

namespace far::testing {

class SimulatedProgram;
using Programs = std::deque<std::unique_ptr<SimulatedProgram>>;

/// A process under the shim. Its threads make random calls, a step at a time, and throw Error if
/// they read what the model does not expect, or wait for too long.
class SimulatedProgram {
 public:
  /// A fork adds its child to `all`.
  SimulatedProgram(World& world, Programs& all);

  /// Gives each thread a chance to run. Returns whether any did.
  bool step();
  /// Has a thread read every page.
  void read_everything();
  bool is_idle() const;
  void stop_until(Instant until) { stopped_until_ = until; }
  void kill();
  /// The pages that count against the budget.
  Pages movable_pages();
  /// What the thread is about to touch, starting with any page that it waits for.
  const std::deque<PageNumber>& next_touches(std::uint32_t thread) const {
    return threads_.at(thread - 1).touches;
  }
  bool is_contested(PageNumber page) {
    return claims(PageRange::of(page, Pages{1})).front().contested;
  }
  void on_connected(Bytes line_area_size);
  /// The pager has no doubt left about the order of the events that it has read.
  void on_settled();

  SimulatedKernel kernel;
  /// Null until the first connection, and for good in the child of a raw fork.
  std::unique_ptr<SimulatedEvictor> evictor;
  /// Zero until it has attached, or has read its identity page.
  std::uint64_t token = 0;
  bool wants_connection = false;
  /// Its parent has not yet returned from fork.
  bool unborn = false;
  bool is_child = false;

 private:
  /// Returns false to be called again.
  using Step = std::function<bool()>;
  struct Row {
    std::uint64_t address = 0;
    std::size_t length = 0;
    /// What a scatter writes, and what a gather may read.
    std::uint8_t value = 0;
    ByteValues allowed;
    /// Its place in the box.
    std::optional<std::size_t> piece;
    bool is_done = false;
  };
  struct Batch {
    shim::RowBox::Kind kind{};
    std::vector<Row> rows;
    shim::RowBox* box = nullptr;
    bool has_caught_up = false;
  };
  struct Thread {
    void then(std::function<void()> action);

    std::uint32_t number = 0;
    std::deque<Step> steps;
    /// The pages of those steps that are touches.
    std::deque<PageNumber> touches;
    Instant preempted_until;
    Instant last_progress;
    PageNumber cursor;
    Batch batch;
  };
  /// Keeps threads from racing with each other in ways that have no one right outcome.
  struct Claim {
    std::uint8_t users = 0;
    bool changing = false;
    /// Calls that have freed this address, and whose events are still under way.
    std::uint8_t vacating = 0;
    /// The call that is changing it may end either way for a fork's child, page by page.
    bool either_way = false;
    bool grew_unseen = false;
    /// A raw call has raced here, so the pager may answer with SIGBUS.
    bool contested = false;
    std::bitset<kStripes> scattering;
  };

  bool step_thread(Thread& thread);
  void begin_operation(Thread& thread);
  PageRange random_range();
  std::span<Claim> claims(PageRange range);
  bool is_unclaimed(PageRange range);
  bool is_gap(PageRange range);

  void touch(Thread& thread, PageNumber page, bool write);
  void touch_some(Thread& thread);
  void check(PageNumber page, bool write);
  void change_protection(Thread& thread, PageRange range);

  // In simulated_rows.cpp.
  void use_rows(Thread& thread);
  void choose_rows(Batch& batch);
  bool may_race_unmap(const Claim& claim) const;
  void choose_freed_rows(Batch& batch);
  void catch_up(Thread& thread);
  void note_values();
  void check_row(const Row& row, const std::byte* bytes) const;
  bool looks_current() const;
  bool read_cache(const Batch& batch, const Row& row, std::size_t section);
  void look_up_rows(Thread& thread);
  void take_answer(Batch& batch);
  bool copy_plainly(Thread& thread);

  // In simulated_hints.cpp.
  /// Does what far_discard does before its hint, if the range allows.
  bool give_up(PageRange range);
  void give_hints(Thread& thread);

  // In simulated_calls.cpp. A call through libc holds the shim's lock, and makes its requests.
  void begin_call(Thread& thread, bool libc);
  void note_growth(PageRange more, bool libc);
  void contest_if_raced(bool libc);
  void claim(PageRange range);
  void claim_for_children_too(PageRange range);
  /// For each range that a call frees, fills by moving, or discards.
  void note_change(PageRange range);
  void release(Thread& thread, PageRange range);
  void raise(Thread& thread, const UserfaultMessage& message);
  void deliver(Thread& thread, const std::function<std::shared_ptr<SimulatedEvent>()>& event);
  void request(Thread& thread, shim::Request request);
  PageNumber likely_address();
  bool is_vacating(PageRange range);
  void vacate(Thread& thread, PageRange range);
  void map(Thread& thread, PageRange range);
  void discard(Thread& thread, PageRange range, bool libc);
  void grow(Thread& thread, PageRange range, bool libc);
  void remap(Thread& thread, PageRange source, bool libc);
  void advise(Thread& thread, PageRange range);
  void fork(Thread& thread, bool libc);
  void copy_to_child(Thread& thread, bool libc);
  void start_as_child(bool libc);

  World& world_;
  Programs& all_;
  std::array<Thread, 4> threads_;
  std::vector<Claim> claims_;
  std::set<std::uint64_t> discards_;
  /// Addresses whose lines are likely to be cached.
  std::deque<std::uint64_t> last_served_;
  std::vector<SimulatedProgram*> unborn_children_;
  /// What has changed since the pager last settled, and whether a raw call was among those.
  std::vector<PageRange> unsettled_;
  std::size_t unsettled_calls_ = 0;
  bool has_unsettled_raw_call_ = false;
  bool started_ = false;
  bool layout_locked_ = false;
  Instant stopped_until_;
  Instant evictor_preempted_until_;
};

}  // namespace far::testing
