// Usage: stages MIB. Reads two tables of that size at random, one after the other, while it scans
// a log of twice the size. All three come from one wrapper of std::vector. It checks what it reads.

#include <cstdint>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace shop {

using Table = std::vector<std::uint64_t>;

constexpr std::size_t kWordsInPage = 512;
constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;

[[gnu::noipa]] Table make_table(std::size_t mib) {
  Table table;
  table.reserve(mib * 256 * kWordsInPage);
  while (table.size() < table.capacity()) table.push_back(table.size() * kOdd);
  return table;
}

[[gnu::noipa]] void load_users(Table& table, std::size_t mib) { table = make_table(mib); }
[[gnu::noipa]] void load_items(Table& table, std::size_t mib) { table = make_table(mib); }
[[gnu::noipa]] void load_log(Table& table, std::size_t mib) { table = make_table(2 * mib); }

bool join(const Table& log, const Table& table) {
  std::mt19937_64 random(log.size());
  bool is_right = true;
  for (std::size_t at = 0; at < log.size(); at += 2) {
    const std::size_t row = random() % table.size();
    is_right = is_right && log[at] == at * kOdd && table[row] == row * kOdd;
  }
  return is_right;
}

}  // namespace shop

int main(int argc, char** argv) {
  const std::size_t mib = argc > 1 ? std::stoul(argv[1]) : 1;
  shop::Table users;
  shop::Table items;
  shop::Table log;
  shop::load_users(users, mib);
  shop::load_items(items, mib);
  shop::load_log(log, mib);
  for (const shop::Table* table : {&users, &items, &users, &items}) {
    if (!shop::join(log, *table)) return 3;
  }
  std::puts("all is well");
}
