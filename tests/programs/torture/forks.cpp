// A child inherits the model along with the memory, and carries on with the forking thread's areas.

#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "tests/programs/compat/expect.h"
#include "tests/programs/torture/worker.h"

namespace far::torture {
namespace {

constexpr unsigned kLastGeneration = 3;
constexpr int kStepsInChild = 30;

}  // namespace

void Worker::fork() {
  if (generation_ == kLastGeneration) return;
  reap();
  if (!calls_.raw && !libc_is_usable_) calls_ = compat::kSyscall;
  for (Area& area : areas_) area.record("fork", calls_.name(), area.all());
  commons_.record("fork", calls_.name(), commons_.all());
  child_ = calls_.fork();
  EXPECT(child_ >= 0);
  if (child_ == 0) live_as_child();
  // The parent goes on at once, so that its changes race with the child's reads.
  ++tally_.forks;
}

void Worker::live_as_child() {
  // A test that fails or hangs must leave no process behind.
  EXPECT(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
  ++generation_;
  libc_is_usable_ = !calls_.raw;
  random_state_ = below(UINT64_MAX);
  next_stamp_ += 1U << (27 - generation_);
  close(file_);
  file_ = compat::open_scratch_file();
  for (Area& area : areas_) {
    area_ = &area;
    inherit_area();
  }
  // Some children read their snapshot untouched; the others change it while it is still remote.
  if (one_in(3)) compare_everything();
  for (int steps = 0; steps < kStepsInChild; ++steps) {
    step();
    if (one_in(4 * kStepsInChild)) fork();
  }
  finish();
  _exit(0);
}

void Worker::inherit_area() {
  if (area_->kind() == Area::Kind::block) return;
  const auto pages = area_->pages(area_->all());
  for (std::size_t index = 0; index < pages.size(); ++index) {
    pages[index].locked = false;
    if (pages[index].wiped_on_fork) area_->note_zeros({index * kPage, (index + 1) * kPage});
  }
  // What follows a hole is forgotten, not unmapped: the hole may be someone else's by now.
  const auto hole =
      std::ranges::find_if(pages, [](PageState page) { return page.hidden_from_fork; });
  if (hole == pages.begin()) return create();
  area_->narrow_to({0, (hole - pages.begin()) * kPage});
}

void Worker::reap() {
  if (child_ == 0) return;
  tally_.doing = "waiting for a child";
  compat::expect_success(std::exchange(child_, 0));
}

void Worker::spawn() {
  if (!libc_is_usable_) return;
  std::array<char, 10> program{"/bin/true"};
  const std::array<char*, 2> command{program.data(), nullptr};
  pid_t child = 0;
  EXPECT(posix_spawn(&child, command[0], nullptr, nullptr, command.data(), environ) == 0);
  compat::expect_success(child);
}

}  // namespace far::torture
