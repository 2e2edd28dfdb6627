// Something for the compiler to work on: each PART counts words and prints the result at start-up.

#include <cstdio>
#include <map>
#include <string>

#ifndef PART
#define PART 0
#endif

namespace {

int count_words() {
  std::map<std::string, int> counts;
  for (int number = 0; number < 1000; ++number) ++counts[std::to_string(number % (PART + 7))];
  return std::printf("part %d has %zu words\n", PART, counts.size());
}

[[maybe_unused]] const int printed = count_words();

}  // namespace
