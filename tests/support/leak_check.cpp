// fard ends with _Exit, which skips AddressSanitizer's search for leaks. This puts the search back.

#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer and the linker give these names.
extern "C" {
void __lsan_do_leak_check();
[[noreturn]] void __real__Exit(int status);

[[noreturn]] void __wrap__Exit(int status) {
  if (status == EXIT_SUCCESS) __lsan_do_leak_check();
  __real__Exit(status);
}
}
// NOLINTEND(bugprone-reserved-identifier)
