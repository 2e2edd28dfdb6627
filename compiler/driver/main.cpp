#include <fmt/core.h>

#include "base/text.h"
#include "compiler/driver/driver.h"

int main(int argc, char** argv) {
  try {
    far::driver::become_clang(FAR_CLANG, {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    // In Clang's form, and with its status, since build systems and editors read both.
    fmt::print(stderr, "{}: error: {}\n", FAR_DRIVER, far::printable(error.what()));
    return EXIT_FAILURE;
  }
}
