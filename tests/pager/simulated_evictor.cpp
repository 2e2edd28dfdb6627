#include "tests/pager/simulated_evictor.h"

namespace far::testing {

using shim::Outcome;
using shim::Task;

SimulatedEvictor::SimulatedEvictor(World& world, SimulatedKernel& kernel,
                                   const std::set<std::uint64_t>& discards, Bytes line_area_size)
    : world_(world),
      kernel_(kernel),
      discards_(discards),
      memory_(Mapping::anonymous(shim::channel_file_size(line_area_size))) {
  channel().evictor_thread = kThread;
  channel().has_huge_pages = world.scenario.huge_pages ? 1 : 0;
  if (world.scenario.real_evictor_threads) {
    real_thread_ = std::jthread([this] { run_real_thread(); });
  }
}

SimulatedEvictor::~SimulatedEvictor() {
  stopping_ = true;
  ++tasks_given_;
  tasks_given_.notify_one();
}

void SimulatedEvictor::run_real_thread() {
  for (std::uint32_t seen = 0; !stopping_; ++seen) {
    tasks_given_.wait(seen, std::memory_order_relaxed);
    for (bool more = true; more && !stopping_;) more = advance_task();
    tasks_ended_.store(seen + 1, std::memory_order_relaxed);
  }
}

bool SimulatedEvictor::real_thread_is_busy() const {
  return tasks_ended_.load(std::memory_order_relaxed) !=
         tasks_given_.load(std::memory_order_relaxed);
}

std::unique_lock<std::mutex> SimulatedEvictor::enter_kernel() {
  if (!world_.scenario.real_evictor_threads) return {};
  return std::unique_lock(world_.kernel_lock);
}

bool SimulatedEvictor::step() {
  const bool real = world_.scenario.real_evictor_threads;
  if (in_task_) {
    nudged_daemon = owes_nudge_.exchange(false) || nudged_daemon;
    if (real && real_thread_is_busy()) return false;
    in_task_ = !real && advance_task();
    while (in_task_ && !world_.one_in(16)) in_task_ = advance_task();
    nudged_daemon = nudged_daemon || !in_task_;
    return true;
  }
  if (!busy_.empty()) return unshare();
  if (!std::exchange(nudged, false)) return follow_settling();
  follow_settling();
  in_task_ = true;
  if (real) {
    tasks_given_.fetch_add(1, std::memory_order_relaxed);
    tasks_given_.notify_one();
  }
  return true;
}

bool SimulatedEvictor::advance_task() {
  Task& task = channel().task;
  if (!cursor_) {
    Task::State expected = Task::State::posted;
    if (!task.state.compare_exchange_strong(expected, Task::State::running)) return false;
    cursor_ = Cursor{};
  } else if (task.kind == Task::Kind::survey && cursor_->next_run < task.run_count) {
    survey();
  } else if (!cursor_->rest.empty()) {
    evict_part();
  } else if (cursor_->next_run < task.run_count) {
    cursor_->rest = task.runs.at(cursor_->next_run++);
    cursor_->reach = kChunkPages;
  } else if (cursor_->next_install < task.install_count) {
    install();
  } else {
    cursor_.reset();
    task.state = Task::State::done;
  }
  return cursor_.has_value();
}

Pages SimulatedEvictor::line_caches_size() const {
  Bytes size;
  for (std::size_t section = 0; !line_memory().empty() && section < 4; ++section) {
    const shim::LineCacheHead& head = line_area().caches.at(section);
    for (const auto extent : head.geometry.extents_of(head.sets)) size += Bytes{extent.length};
  }
  return to_pages(size);
}

void SimulatedEvictor::survey() {
  const PageRange run = channel().task.runs.at(cursor_->next_run++);
  std::vector<std::byte> presence(run.size().count);
  {
    const auto lock = enter_kernel();
    world_.trace(kernel_.identity, "survey", run);
    const std::span<SimulatedPage> pages = kernel_[run];
    for (std::size_t index = 0; index < pages.size(); ++index) {
      if (!pages[index].mapped()) continue;
      presence[index] = pages[index].present ? Task::kPresent : Task::kSurelyMissing;
      world_.saw("a survey finds a survivor of MADV_FREE",
                 pages[index].present && pages[index].freed);
    }
  }
  std::ranges::copy(presence, &channel().outbox.at(cursor_->position));
  cursor_->position += presence.size();
}

std::optional<Progress> SimulatedEvictor::try_move(const std::function<Progress()>& move) {
  using Answer = shim::MoveLock::Answer;
  Cursor& cursor = *cursor_;
  shim::MoveLock& move_lock = channel().task.lock;
  if (!cursor.has_lock) {
    const Answer answer = move_lock.begin_move();
    cursor.has_lock = answer == Answer::move;
    if (cursor.has_lock) return {};
    if (answer == Answer::wait && ++cursor.waits % kMostWaits != 0) return {};
    const auto lock = enter_kernel();
    world_.saw("an event cancels a move", answer == Answer::give_up);
    return Progress{{}, {EAGAIN}};
  }
  if (!cursor.moved) {
    const auto lock = enter_kernel();
    cursor.moved = move();
    return {};
  }
  cursor.has_lock = false;
  if (move_lock.end_move()) owes_nudge_ = true;
  return std::exchange(cursor.moved, {});
}

void SimulatedEvictor::evict_part() {
  Cursor& cursor = *cursor_;
  const PageRange part = cursor.rest.within(PageRange::of(cursor.rest.first, cursor.reach));
  cursor.contents.resize(part.size().count);
  Pages done = part.size();
  Outcome outcome = Outcome::untried;
  if (!cursor.interrupted) {
    const auto moved = try_move([&] { return kernel_.move_out(part, cursor.contents); });
    if (!moved) return;
    const Progress progress = *moved;
    const auto lock = enter_kernel();
    if (progress.status.code == EINVAL && part.size() > Pages{1}) {
      cursor.reach = part.size() / 2;
      return;
    }
    done = std::max(progress.done, Pages{1});
    outcome = progress.status.ok() ? Outcome::moved : refusal_of(part.first, progress.status.code);
    cursor.interrupted = outcome == Outcome::untried;
    cursor.reach = std::min(cursor.reach * 2, kChunkPages);
  }
  for (std::size_t index = 0; index < done.count; ++index, ++cursor.position) {
    Task& task = channel().task;
    task.outcomes.at(cursor.position) = outcome;
    if (outcome != Outcome::moved) continue;
    std::byte* page = &channel().outbox.at(cursor.position * kPageSize);
    write_content(page, cursor.contents[index]);
    const Digest& held = task.digests.at(cursor.position);
    if (held == Digest{} || digest_functions().front()(task.key, page) != held) continue;
    task.outcomes.at(cursor.position) = Outcome::unchanged;
    // The real one would not have copied it.
    write_content(page, ~cursor.contents[index]);
    const auto lock = enter_kernel();
    world_.saw("the evictor finds a page unchanged");
  }
  cursor.rest.first = cursor.rest.first + done;
}

Outcome SimulatedEvictor::refusal_of(PageNumber page, int code) {
  if (code == EAGAIN) return Outcome::untried;
  if (world_.saw("MOVE finds a hole", code == ENOENT)) return Outcome::missing;
  if (code == EBUSY) {
    world_.saw(kernel_[page].pinned ? "MOVE refuses a pinned page" : "MOVE refuses a forked page");
    busy_.push_back(page);
    return Outcome::busy;
  }
  if (world_.saw("MOVE refuses a locked page", kernel_[page].area.locked)) return Outcome::locked;
  world_.saw("MOVE refuses a read-only page");
  return Outcome::read_only;
}

void SimulatedEvictor::install() {
  const std::size_t index = cursor_->next_install;
  Task::Install& order = channel().task.installs.at(index);
  const auto move_in = [&] {
    std::vector<std::uint64_t> contents(kChunkPages.count);
    for (std::size_t page = 0; order.zeros == 0 && page < contents.size(); ++page) {
      contents[page] = read_content(&channel().inbox.at(index * kChunkSize + page * kPageSize));
    }
    const Progress progress = kernel_.move_in(PageRange::of(order.first, kChunkPages), contents);
    world_.saw(progress.done == kChunkPages ? "a huge page moves in" : "a huge page is refused");
    return progress;
  };
  if (!cursor_->interrupted) {
    const std::optional<Progress> progress = try_move(move_in);
    if (!progress) return;
    order.pages_done = static_cast<std::uint32_t>(progress->done.count);
    cursor_->interrupted = progress->status.code == EAGAIN;
  }
  ++cursor_->next_install;
}

bool SimulatedEvictor::unshare() {
  if (kernel_.is_in_fault(kThread)) return false;
  do {
    SimulatedPage& page = kernel_[busy_.front()];
    if (page.mapped() && !page.area.read_only) {
      if (world_.saw("the evictor faults", !kernel_.reach(kThread, busy_.front()))) return true;
      page.shared_by_fork = false;
    }
    busy_.pop_front();
  } while (!busy_.empty() && !world_.one_in(32));
  return true;
}

bool SimulatedEvictor::follow_settling() {
  const std::uint32_t asked = channel().settle_asked;
  if (asked == channel().settled) return false;
  if (std::exchange(settling_round_, asked) != asked) suspects_ = discards_;
  std::erase_if(suspects_, [&](std::uint64_t discard) { return !discards_.contains(discard); });
  if (world_.saw("settling waits for a discard", !suspects_.empty())) return false;
  settling_round_.reset();
  channel().settled = asked;
  return nudged_daemon = true;
}

}  // namespace far::testing
