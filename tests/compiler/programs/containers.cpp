// Loops over std::vector that grow it, or are left by an exception. The argument names one case.
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

extern "C" {
void* random_pages(std::size_t size, std::uint64_t seed);
std::uint32_t* random_keys(std::size_t count, std::uint32_t limit, std::uint64_t seed);
void send_away(const void* start, std::size_t size);
void report(const char* name, std::uint64_t result, const void* start, std::size_t size);
}

using Numbers = std::vector<std::uint32_t>;
constexpr std::size_t kSlots = 3 << 19;
constexpr std::size_t kCount = 3000;

[[gnu::noinline]] std::uint64_t iterators(Numbers& table, Numbers& keys) {
  std::uint64_t sum = 0;
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) sum += *(table.begin() + *key) += *key;
  return sum;
}

// A work list, which moves as the loop adds to it.
[[gnu::noinline]] std::uint64_t growing_keys(Numbers& table, Numbers& keys) {
  for (std::size_t at = 0; at < keys.size(); ++at) {
    const std::uint32_t value = table[keys[at]]++;
    if (value % 3 == 0) keys.push_back(value % kSlots);
  }
  return keys.size();
}

// The far array itself moves, and its old lines are freed.
[[gnu::noinline]] std::uint64_t growing_table(Numbers& table, Numbers& keys) {
  std::size_t done = 0;
  for (const std::uint32_t key : keys) {
    table[key] += table.back();
    if (++done > kCount / 2 && key % 64 == 0) table.push_back(table[key]);
  }
  return table.size();
}

[[gnu::noinline]] void add_checked(Numbers& table, const Numbers& keys) {
  for (const std::uint32_t key : keys) table.at(key) += key;
}

std::uint64_t at_caught_outside(Numbers& table, Numbers& keys) {
  keys[kCount - 400] = kSlots;
  try {
    add_checked(table, keys);
  } catch (const std::out_of_range&) {
    return table[keys[kCount - 401]];
  }
  return 0;
}

[[gnu::noinline]] std::uint64_t at_caught_inside(Numbers& table, Numbers& keys) {
  keys[1300] = keys[1301] = keys[2900] = UINT32_MAX;
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < keys.size(); ++at) {
    try {
      table.at(keys[at]) += at;
    } catch (const std::out_of_range&) {
      sum += ++table[keys[at - 2]];
    }
  }
  return sum;
}

[[gnu::noinline]] void throw_if_late(std::size_t at, const std::uint32_t& slot) {
  if (at > 1500) throw std::uint32_t{slot};
}

// Its destructor runs during the unwinding, and must see the loop's last store.
struct Doubler {
  std::uint32_t& slot;
  ~Doubler() { slot *= 2; }
};

[[gnu::noinline]] std::uint64_t callee_caught_outside(Numbers& table, Numbers& keys) {
  try {
    for (std::size_t at = 0; at < keys.size(); ++at) {
      const Doubler doubler{table[keys[at]] += at};
      if (at % 1200 == 1199) throw_if_late(at, doubler.slot);
    }
  } catch (const std::uint32_t thrown) {
    return thrown;
  }
  return 0;
}

[[gnu::noinline]] std::uint64_t callee_caught_inside(Numbers& table, Numbers& keys) {
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < keys.size(); ++at) {
    try {
      const Doubler doubler{table[keys[at]] += at};
      if (at % 700 == 699) throw_if_late(at, doubler.slot);
    } catch (const std::uint32_t thrown) {
      sum += table[keys[at]] += thrown;
    }
  }
  return sum;
}

int main(int argc, char** argv) {
  const auto* bytes = static_cast<std::uint32_t*>(random_pages(kSlots * 4, 1));
  const std::uint32_t* chosen = random_keys(kCount, kSlots, 2);
  Numbers table(bytes, bytes + kSlots);
  Numbers keys(chosen, chosen + kCount);
  const auto offer = [&](const char* name, std::uint64_t (*run)(Numbers&, Numbers&)) {
    if (argc != 2 || std::string_view(argv[1]) != name) return;
    send_away(table.data(), table.size() * 4);
    const std::uint64_t result = run(table, keys);
    report(name, result, table.data(), table.size() * 4);
  };
  offer("iterators", iterators);
  offer("growing_keys", growing_keys);
  offer("growing_table", growing_table);
  offer("at_caught_outside", at_caught_outside);
  offer("at_caught_inside", at_caught_inside);
  offer("callee_caught_outside", callee_caught_outside);
  offer("callee_caught_inside", callee_caught_inside);
}
