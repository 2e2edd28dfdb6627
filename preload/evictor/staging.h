#pragma once

#include <array>

#include "base/userfault.h"
#include "preload/attach/connection.h"
#include "proto/shim_channel.h"

namespace far::shim {

/// Where the evictor moves pages to, and the carrying out of fard's tasks.
///
/// A move checks only its destination's userfaultfd. So pages go first to a landing area on the
/// heap's own, where the kernel refuses while an event is unread, and then to a bin on a second
/// one, where emptying raises no event.
class Staging {
 public:
  static constexpr std::size_t kSpares = 2;
  /// The landing area and the bin, the spare huge pages and their bin, and the doorbell.
  static constexpr Pages kSize = Pages{kTaskPages} * 2 + kChunkPages * (kSpares + 1) + Pages{1};

  /// `area` is kSize pages of local memory, aligned to a chunk.
  Status open(PageNumber area, const Connection& connection);
  PageNumber doorbell() const { return doorbell_; }
  Pages spare_pages() const { return kChunkPages * std::ranges::count(spare_filled_, true); }

  /// Runs the task. Touches no heap page, since nobody would serve the fault.
  void run(Channel& channel);
  /// What has to follow a task once fard reads events again.
  void tidy_up();
  /// Gives back the huge pages that a stream no longer needs.
  void drop_spares();

 private:
  void survey(Channel& channel);
  Pages evict_huge(PageRange run, std::size_t position, Channel& channel);
  void evict(PageRange run, std::size_t position, Channel& channel);
  /// Between the heap and this area. Gives EAGAIN if an event has ended the task.
  Progress move(PageRange source, PageNumber target, Task& task) const;
  /// Reports pages that have `left` for `landing`, and copies out those that have changed.
  void take(PageRange left, PageNumber landing, std::size_t position, Channel& channel) const;
  void note_refusal(PageNumber page, int code, Outcome& outcome);
  void install(std::size_t number, Channel& channel);
  PageRange spare(std::size_t index) const;
  bool empty_spare(std::size_t index);
  void reset();

  const Connection* connection_ = nullptr;
  DigestFunction digest_ = digest_functions().front();
  Userfault eventless_;
  PageRange landing_;
  PageRange spares_;
  PageNumber doorbell_;
  PageRange bin_;
  PageRange huge_bin_;

  std::array<bool, kSpares> spare_filled_{};
  Pages landed_;
  bool interrupted_ = false;
  /// Something went wrong in a way that may have left pages behind.
  bool untidy_ = false;
  std::array<PageNumber, kTaskPages> busy_{};
  std::size_t busy_count_ = 0;
};

}  // namespace far::shim
