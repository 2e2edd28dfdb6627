#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/programs/compat/calls.h"
#include "tests/programs/compat/expect.h"
#include "tests/programs/compat/paging.h"

namespace far::compat {

/// One promise. Defining it adds it to a list that needs no heap.
struct Case {
  enum class Kind {
    plain,
    /// Runs as NAME/libc and as NAME/raw.
    both_ways,
    /// Left out of --list: another case or a test of its own drives it.
    driven,
  };

  Case(const char* group_name, const char* case_name, Kind case_kind, void (*case_body)(Calls));

  const char* group;
  const char* name;
  Kind kind;
  void (*body)(Calls);
  const Case* next;
};

/// Says that the case passed. A case that never returns calls this itself.
void announce_pass();

/// The command line that runs the case `name` in a new program with the same settings.
std::array<char*, 4> command_for(const char* name);

template <typename Body>
pid_t start_child(Body body, Calls calls = kLibc) {
  const pid_t child = calls.fork();
  EXPECT(child >= 0);
  if (child > 0) return child;
  body();
  _exit(0);
}

template <typename Body>
void in_child(Body body, Calls calls = kLibc) {
  expect_success(start_child(body, calls));
}

/// Lets one process or thread wait for another.
class Gate {
 public:
  Gate() { EXPECT(pipe2(ends_.data(), O_CLOEXEC) == 0); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    for (const int end : ends_) close(end);
  }

  /// Lets one waiter through.
  void open() const { EXPECT(write(ends_[1], "", 1) == 1); }
  void wait() const {
    char ignored = 0;
    EXPECT(TEMP_FAILURE_RETRY(read(ends_[0], &ignored, 1)) == 1);
  }

 private:
  std::array<int, 2> ends_{};
};

/// Runs `step` again and again on another thread, at least once, for as long as it lives.
class Meanwhile {
 public:
  template <typename Step>
  explicit Meanwhile(Step step)
      : thread_([step](const std::stop_token& stop) mutable {
          do step();
          while (!stop.stop_requested());
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace far::compat

/// Each file of cases defines kGroup, and a case's full name is GROUP/NAME.
#define COMPAT_CASE(name, kind)                                    \
  void name(Calls);                                                \
  const Case name##_case(kGroup, #name, Case::Kind::kind, (name)); \
  void name([[maybe_unused]] Calls calls)
#define CASE(name) COMPAT_CASE(name, plain)
#define CASE_BOTH_WAYS(name) COMPAT_CASE(name, both_ways)
#define DRIVEN_CASE(name) COMPAT_CASE(name, driven)
