#pragma once

#include <sys/types.h>

/// Reporting that takes no lock and allocates nothing, so that it works in a signal handler, in the
/// child of a raw fork, and when the heap is what broke.
namespace far::compat {

/// One line on standard output.
[[gnu::format(printf, 1, 2)]] void say(const char* format, ...);
/// One line on standard error.
[[gnu::format(printf, 1, 2)]] void complain(const char* format, ...);
/// Complains and ends the process with status 1.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

void expect(bool holds, const char* condition, const char* file, int line);

/// Tells the test that the pages are out, and waits while it breaks something.
void wait_for_the_test();

/// Waits for `child`, and returns its status as waitpid gives it.
int wait_for(pid_t child);
void expect_success(pid_t child);

}  // namespace far::compat

#define EXPECT(...) ::far::compat::expect((__VA_ARGS__), #__VA_ARGS__, __FILE_NAME__, __LINE__)
