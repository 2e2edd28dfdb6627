#include <cstddef>
#include <cstdint>
#include <random>

extern "C" std::uint64_t plugin_lookups(const std::uint64_t* table, std::size_t size, int count) {
  std::mt19937_64 random(count);
  std::uint64_t sum = 0;
  while (count-- > 0) sum += table[random() % size];
  return sum;
}
