// Usage: missers PLUGIN. Reads a table of 64 MiB at random: most from one function, less from a
// library that it loads late, and least from a forked child.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <random>
#include <vector>

namespace shop {

using Table = std::vector<std::uint64_t>;

template <int Count>
[[gnu::always_inline]] inline bool look_up(const Table& table) {
  std::mt19937_64 random(Count);
  std::uint64_t sum = 0;
  for (int done = 0; done < Count; ++done) sum += table[random() % table.size()];
  return sum == Count;
}

[[gnu::noipa]] bool many_lookups(const Table& table) { return look_up<40'000>(table); }
[[gnu::noipa]] bool child_lookups(const Table& table) { return look_up<4'000>(table); }

}  // namespace shop

int main(int argc, char** argv) {
  constexpr int kPluginCount = 12'000;
  const shop::Table table(8U << 20U, 1);
  if (argc != 2 || !shop::many_lookups(table)) return 3;

  void* plugin = ::dlopen(argv[1], RTLD_NOW);
  if (plugin == nullptr) return 4;
  using Lookups = std::uint64_t(const std::uint64_t*, std::size_t, int);
  auto* lookups = reinterpret_cast<Lookups*>(::dlsym(plugin, "plugin_lookups"));
  if (lookups(table.data(), table.size(), kPluginCount) != kPluginCount) return 3;

  if (::fork() == 0) ::_exit(shop::child_lookups(table) ? 0 : 3);
  int status = 1;
  ::wait(&status);
  return status == 0 ? 0 : 3;
}
