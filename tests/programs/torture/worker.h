#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <initializer_list>

#include "tests/programs/torture/area.h"

namespace far::torture {

/// What one thread has done, for the thread that watches it.
struct Tally {
  std::atomic<std::uint64_t> operations = 0;
  std::atomic<std::uint64_t> forks = 0;
  std::atomic<std::uint64_t> compared_bytes = 0;
  /// Pages with data that mincore said were absent just before they were compared.
  std::atomic<std::uint64_t> remote_pages = 0;
  std::atomic<const char*> doing = "starting";
};

/// One thread's areas and the random operations on them. It lives outside far memory.
class Worker {
 public:
  /// Every thread writes its own cells in each page of `commons`, so they fault on the same pages.
  Worker(std::uint64_t seed, unsigned index, unsigned threads, Memory commons);

  void start();
  void step();
  /// Compares everything once more, and waits for the last child.
  void finish();

  const Tally& tally() const { return tally_; }
  /// Racy, and only for a thread that is stuck.
  void print_current_history() const { area_->print_history(); }

 private:
  struct Operation {
    const char* name;
    unsigned weight;
    bool regions_only;
    void (Worker::*apply)();
  };
  static constexpr std::size_t kAreas = 8;
  static constexpr std::size_t kTableSize = 2 * kMiB;
  static constexpr std::size_t kMostRows = 2048;

  const Operation& pick_operation();
  std::uint64_t below(std::uint64_t limit);
  bool one_in(std::uint64_t chances) { return below(chances) == 0; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// From 1 to `largest`, with every order of magnitude about as likely.
  std::size_t any_size(std::size_t largest);
  std::size_t any_area_size();
  Range any_range(std::size_t unit, std::size_t largest = kLargestArea);
  void record(const char* operation, Range range);

  // Contents: worker.cpp.
  void prepare(Range range, bool for_writing);
  void settle_freed_page(Range page);
  void compare(Range range);
  void compare_everything();
  void store(Range range);
  void read_some();
  void write_some();
  void touch_here_and_there();
  void scan();
  void rewrite();
  void use_commons();
  void copy_through_kernel();
  void wait_on_futex();

  // Shape: mappings.cpp.
  void create();
  void create_block(std::size_t size);
  void replace();
  void resize();
  void reallocate();
  void remap();
  void remap_locked();
  void keep_one_mapping();
  void remap_to(std::size_t size);
  void let_fard_catch_up() const;
  void remap_where_it_fits(std::size_t size, int flags);
  void remap_elsewhere(std::size_t size, int flags);
  void keep_only(Range range);
  void punch_hole();
  void map_over();
  void note_new_mapping(Range range);
  void discard();
  void free_lazily();
  void protect();
  void set_protection(Range range, int protection);
  void lock();
  void hold(Range range);
  void unlock(Range range);
  void advise();
  void advise_on_fork();

  // Rows: rows.cpp.
  void create_table();
  void evict();
  void use_table();
  std::size_t any_row_size(std::size_t largest);
  std::size_t any_row_start(Range within, std::size_t size);
  void gather();
  void check_rows(const Area& area, std::span<void* const> rows, std::size_t size);
  void scatter();
  void use_commons_by_rows();

  // Children: forks.cpp.
  void fork();
  [[noreturn]] void live_as_child();
  void inherit_area();
  void reap();
  void spawn();

  std::uint64_t random_state_;
  unsigned index_;
  unsigned threads_;
  Stamp next_stamp_;
  std::array<Area, kAreas> areas_;
  Area commons_;
  /// It is used only by rows, so its pages stay away until their scatters have to be merged.
  Area table_;
  std::array<void*, kMostRows> rows_{};
  std::array<std::byte, kMiB / 4> packed_{};
  /// What the current operation works on, and how it calls the kernel.
  Area* area_ = areas_.data();
  Calls calls_;
  int file_ = -1;
  pid_t child_ = 0;
  unsigned generation_ = 0;
  Memory spare_page_ = compat::map_far(kPage);
  /// After a raw fork, another thread may have left the allocator and libc's fork locked.
  bool libc_is_usable_ = true;
  Tally tally_;
};

}  // namespace far::torture
