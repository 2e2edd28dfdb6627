// A table of rows for tests that break things between its steps.

#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <functional>
#include <iostream>
#include <map>
#include <optional>
#include <string>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

constexpr std::size_t kRow = 300;
constexpr std::size_t kRows = 2000;

void churn(Table& table) {
  const Offsets rows = table.any_rows(200, kRow);
  table.scatter(rows, kRow);
  table.gather(rows, kRow);
  table.gather(table.any_rows(200, kRow), kRow);
}

/// With signals blocked, the shim has no chance to fetch anything first.
void crash(bool blocks_signals) {
  const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
  EXPECT(setrlimit(RLIMIT_CORE, &unlimited) == 0);
  const std::uint64_t blocked = blocks_signals ? UINT64_MAX : 0;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, nullptr, sizeof blocked);
  __builtin_trap();
}

/// Prints where the table and its model are. Then it answers each step on standard input with
/// "ready", and at the end compares everything.
DRIVEN_CASE(take_steps) {
  Table table = Table::away(2 * kSize);
  std::optional<Meanwhile> churning;
  const std::map<std::string, std::function<void()>> steps{
      {"gather", [&] { table.gather(table.any_rows(kRows, kRow), kRow); }},
      {"gather-by-lines", [&] { table.gather_by_lines(table.any_rows(kRows, kRow), kRow); }},
      {"scatter", [&] { table.scatter(table.any_rows(kRows, kRow), kRow); }},
      {"scatter-by-lines", [&] { table.scatter_by_lines(table.any_rows(kRows, kRow), kRow); }},
      {"await-lines", [&] { table.await_lines(); }},
      {"send-away", [&] { send_away(table.memory); }},
      {"overflow-the-log",
       [&] {
         for (int round = 0; round < 1060; ++round) churn(table);
       }},
      {"start-churning",
       [&] {
         churning.emplace(
             [&] { churn(table), far_evict(table.memory.data(), table.memory.size()); });
       }},
      {"stop-churning", [&] { churning.reset(); }},
      {"fork", [&] { in_child([&] { table.await_lines(), churn(table); }); }},
      {"grow", [] { local_region(kLarge, kSecond); }},
      {"crash", [] { crash(false); }},
      {"crash-blocked", [] { crash(true); }},
      {"exit", [] { announce_pass(), _exit(0); }}};
  say("%p %p %zu", static_cast<void*>(table.memory.data()), static_cast<void*>(table.model.data()),
      table.memory.size());
  for (std::string step; std::cin >> step; say("ready")) steps.at(step)();
  table.load();
}

}  // namespace
}  // namespace far::compat::rows
