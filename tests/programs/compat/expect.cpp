#include "tests/programs/compat/expect.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace far::compat {
namespace {

void write_line(int stream, const char* format, va_list arguments) {
  std::array<char, 512> line{};
  const int wanted = std::vsnprintf(line.data(), line.size(), format, arguments);
  const std::size_t size = std::min<std::size_t>(wanted, line.size() - 1);
  line[size] = '\n';
  if (write(stream, line.data(), size + 1) < 0) _exit(1);
}

}  // namespace

void say(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(STDOUT_FILENO, format, arguments);
  va_end(arguments);
}

void complain(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(STDERR_FILENO, format, arguments);
  va_end(arguments);
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(STDERR_FILENO, format, arguments);
  va_end(arguments);
  _exit(1);
}

void expect(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fail("%s:%d: process %d expected %s (errno is %s)", file, line, getpid(), condition,
       strerrorname_np(errno));
}

void wait_for_the_test() {
  say("ready");
  char ignored = 0;
  EXPECT(read(STDIN_FILENO, &ignored, 1) >= 0);
}

int wait_for(pid_t child) {
  int status = 0;
  EXPECT(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  return status;
}

void expect_success(pid_t child) {
  const int status = wait_for(child);
  if (WIFSIGNALED(status)) fail("child %d was killed by signal %d", child, WTERMSIG(status));
  if (status != 0) fail("child %d ended with status %d", child, WEXITSTATUS(status));
}

}  // namespace far::compat
