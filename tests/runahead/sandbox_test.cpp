#include "runahead/sandbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <functional>

#include "base/fd.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

/// A child that enters the sandbox with its end of a socket, and exits with 0 if `body` is true.
class Child {
 public:
  explicit Child(const std::function<bool(int)>& body) {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    link_ = Fd(ends[0]);
    const Fd kept(ends[1]);
    const Fd above(::fcntl(ends[1], F_DUPFD, 100));
    pid_ = ::fork();
    REQUIRE(pid_ >= 0);
    if (pid_ != 0) return;
    try {
      enter_sandbox({kept.get()});
      ::_exit(body(kept.get()) ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }

  int link() const { return link_.get(); }
  std::string status(const std::string& field) const {
    std::ifstream file("/proc/" + std::to_string(pid_) + "/status");
    std::string word;
    while (file >> word && word != field + ":") continue;
    file >> word;
    return word;
  }
  /// As waitpid gives it.
  int finish() {
    link_ = Fd();
    int ending = 0;
    REQUIRE(::waitpid(pid_, &ending, 0) == pid_);
    return ending;
  }

 private:
  Fd link_;
  pid_t pid_ = 0;
};

bool echo(int link) {
  char byte = 0;
  while (::read(link, &byte, 1) == 1) {
    if (::write(link, &byte, 1) != 1) return false;
  }
  return byte != 0;
}

bool can_allocate(std::size_t size) {
  void* volatile block = std::malloc(size);
  if (block == nullptr) return false;
  std::memset(block, 1, size);
  std::free(block);
  return true;
}

}  // namespace

TEST_CASE("a sandboxed process uses its descriptor, and has no capability") {
  Child child(echo);
  char byte = 'x';
  REQUIRE(::write(child.link(), &byte, 1) == 1);
  REQUIRE(::read(child.link(), &byte, 1) == 1);
  for (const char* set : {"CapEff", "CapPrm", "CapInh", "CapAmb"}) {
    CHECK(child.status(set) == "0000000000000000");
  }
  CHECK(child.status("NoNewPrivs") == "1");
  CHECK(child.finish() == 0);
}

TEST_CASE("a sandboxed process has no other descriptor") {
  Child child([](int link) {
    char byte = 0;
    for (int other = 0; other < 1024; ++other) {
      const auto is_closed = [](ssize_t result) { return result < 0 && errno == EBADF; };
      if (other != link &&
          !(is_closed(::read(other, &byte, 0)) && is_closed(::write(other, &byte, 0)))) {
        return false;
      }
    }
    return true;
  });
  CHECK(child.finish() == 0);
}

TEST_CASE("a sandboxed process can allocate, up to a limit") {
  CHECK(Child([](int) { return can_allocate(100'000) && can_allocate(16 << 20); }).finish() == 0);
  CHECK(Child([](int) { return !can_allocate(128 << 20); }).finish() == 0);
}

TEST_CASE("any call that could reach further kills a sandboxed process") {
  static pid_t own_pid = 0;
  // Each would be harmless if it were let through.
  const auto [name, call] = GENERATE(table<const char*, bool (*)(int)>({
      {"open", [](int) { return ::open("/dev/null", O_RDONLY) >= 0; }},
      {"socket", [](int) { return ::socket(AF_UNIX, SOCK_STREAM, 0) >= 0; }},
      {"kill", [](int) { return ::kill(own_pid, 0) == 0; }},
      {"exec", [](int) { return ::execl("/bin/true", "true", nullptr) == 0; }},
      {"an executable mmap",
       [](int) {
         return ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
       }},
      {"mprotect", [](int) { return ::mprotect(nullptr, 0, PROT_EXEC) == 0; }},
  }));
  own_pid = ::getpid();
  const int ending = Child(call).finish();
  INFO(name);
  CHECK((WIFSIGNALED(ending) && WTERMSIG(ending) == SIGSYS));
  CHECK_FALSE(WCOREDUMP(ending));
}

}  // namespace far::runahead::test
