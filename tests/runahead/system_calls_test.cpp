// Which system calls a walk goes past. It makes none.

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/runahead/program.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

/// Makes the call, and then loads from as many bytes beyond page 9 as that returned.
Places run_call(Program& program, std::uint8_t call, auto... arguments) {
  // mov eax, call; syscall; mov rax, [rbx + rax]; ret
  const Code code{0xb8, call, 0, 0, 0, 0x0f, 0x05, 0x48, 0x8b, 0x04, 0x03, 0xc3};
  program.request.registers.general[rbx] = word_of(program.page(9));
  program.explorer.doubt_code();
  return program.run(code.data(), arguments...);
}

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    REQUIRE(::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) == 0);
    out = Fd(ends[0]);
    in = Fd(ends[1]);
  }
  bool take_byte() const {
    char byte = 0;
    return ::read(out.get(), &byte, 1) == 1;
  }

  Fd out;
  Fd in;
};

}  // namespace

TEST_CASE("a walk goes past a write as if it had all been written, and nothing is") {
  const Pipe pipe;
  Program program;
  program.show({0, 1});
  const std::uint8_t call = GENERATE(SYS_write, SYS_pwrite64);
  CHECK(run_call(program, call, pipe.in.get(), program.table(), 2 * kPageSize) == Places{11});
  CHECK_FALSE(pipe.take_byte());
}

TEST_CASE("a walk stops at a read, and takes nothing") {
  const Pipe pipe;
  REQUIRE(::write(pipe.in.get(), "x", 1) == 1);
  Program program;
  program.show({0});
  CHECK(run_call(program, SYS_read, pipe.out.get(), program.table(), 1).empty());
  CHECK(pipe.take_byte());
}

TEST_CASE("a walk goes past calls that give memory back, and the memory stays") {
  Program program;
  program.show({0});
  *program.table() = 7;
  const std::uint8_t call = GENERATE(SYS_madvise, SYS_munmap);
  CHECK(run_call(program, call, program.table(), kPageSize, MADV_DONTNEED) == Places{9});
  CHECK(*program.table() == 7);
}

TEST_CASE("a walk goes past waking a futex, and stops at waiting for one") {
  Program program;
  program.show({0});
  CHECK(run_call(program, SYS_futex, program.table(), FUTEX_WAKE, 1) == Places{9});
  CHECK(run_call(program, SYS_futex, program.table(), FUTEX_WAKE_PRIVATE, 1) == Places{9});
  CHECK(run_call(program, SYS_futex, program.table(), FUTEX_WAIT_PRIVATE, 1).empty());
}

TEST_CASE("a walk stops at a system call whose number is unknown") {
  // mov rax, [rdi]; syscall; mov rax, [rsi]; ret
  const Code code{0x48, 0x8b, 0x07, 0x0f, 0x05, 0x48, 0x8b, 0x06, 0xc3};
  Program program;
  CHECK(program.run(code.data(), program.page(5), program.page(9)) == Places{5});
}

}  // namespace far::runahead::test
