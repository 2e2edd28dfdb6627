#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.h"
#include "client/daemon/kernel/ration.h"
#include "runahead/target.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

Fd memory_named(const std::string& name, std::size_t size = kPageSize) {
  Fd file(::memfd_create(name.c_str(), MFD_CLOEXEC));
  REQUIRE(::ftruncate(file.get(), static_cast<off_t>(size)) == 0);
  return file;
}

bool opens(pid_t process, std::uint64_t channel) {
  const Fd pidfd(::syscall(SYS_pidfd_open, process, 0));
  try {
    Target(pidfd, process, channel).open_pages(memory_named("presence", sizeof(PresenceTable)));
    return true;
  } catch (const Ended&) {
    return false;
  }
}

TEST_CASE("the broker opens only a process that maps the very channel that fard names") {
  const Fd channel = memory_named("far-channel");
  const std::uint64_t inode = channel.facts()->st_ino;
  const Mapping other = Mapping::shared(memory_named("far-channel"), Bytes{kPageSize});
  const Mapping lookalike = Mapping::shared(
      memory_named("x " + std::to_string(inode) + " /memfd:far-channel"), Bytes{kPageSize});
  CHECK_FALSE(opens(::getpid(), inode));
  const Mapping mapped = Mapping::shared(channel, Bytes{kPageSize});
  CHECK(opens(::getpid(), inode));
}

TEST_CASE("the broker does not open a process that has run another program") {
  const Fd channel = memory_named("far-channel");
  const Mapping mapped = Mapping::shared(channel, Bytes{kPageSize});
  std::array<int, 2> ends{};
  REQUIRE(::pipe2(ends.data(), O_CLOEXEC) == 0);
  const Fd closes_at_exec(ends[0]);
  const pid_t child = ::fork();
  if (child == 0) {
    ::raise(SIGSTOP);
    ::execlp("sleep", "sleep", "60", nullptr);
    ::_exit(1);
  }
  ::close(ends[1]);
  ::waitpid(child, nullptr, WUNTRACED);
  CHECK(opens(child, channel.facts()->st_ino));
  ::kill(child, SIGCONT);
  char nothing = 0;
  CHECK(::read(closes_at_exec.get(), &nothing, 1) == 0);
  CHECK_FALSE(opens(child, channel.facts()->st_ino));
  CHECK(::waitpid(child, nullptr, WNOHANG) == 0);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("the broker does not open a setuid program, even one that maps the channel") {
  if (::geteuid() != 0) {
    WARN("skipped: changing user needs root");
    return;
  }
  const bool is_setuid = GENERATE(false, true);
  const Fd channel = memory_named("far-channel");
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(channel.get(), STDIN_FILENO);
    // To the kernel, an exec with two different users is a setuid one.
    if (is_setuid && ::setreuid(60001, 0) != 0) ::_exit(1);
    ::execl("/usr/bin/python3", "python3", "-Ic",
            "import mmap, signal; kept = mmap.mmap(0, 0); signal.raise_signal(signal.SIGSTOP)",
            nullptr);
    ::_exit(1);
  }
  int status = 0;
  ::waitpid(child, &status, WUNTRACED);
  REQUIRE(WIFSTOPPED(status));
  if (is_setuid) {
    CHECK_THROWS_AS(opens(child, channel.facts()->st_ino), Error);
  } else {
    CHECK(opens(child, channel.facts()->st_ino));
  }
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a user gets only a ration of interpreters or events, and others still get theirs") {
  Ration ration(2, 3);
  std::vector<Ration::Ticket> held{ration.take(1), ration.take(1)};
  CHECK((held[0] && held[1]));
  CHECK_FALSE(ration.take(1));
  const Ration::Ticket others = ration.take(2);
  CHECK(others);
  CHECK_FALSE(ration.take(3));
  held.pop_back();
  CHECK(ration.take(1));
}

TEST_CASE("a ration is used up for as long as any user is at a limit, whatever others get") {
  Ration ration(2, 4);
  std::vector<Ration::Ticket> of_one{ration.take(1)};
  CHECK_FALSE(ration.is_used_up());
  of_one.push_back(ration.take(1));
  std::vector<Ration::Ticket> of_others{ration.take(2)};
  CHECK(ration.is_used_up());
  of_one.pop_back();
  of_others.push_back(ration.take(3));
  CHECK_FALSE(ration.is_used_up());
  of_others.push_back(ration.take(4));
  CHECK(ration.is_used_up());
}

}  // namespace
}  // namespace far::runahead::test
