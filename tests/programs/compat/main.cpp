// Runs one named case of what Linux promises about memory. Without a budget it needs no shim and
// proves nothing about paging, which checks the case itself against the kernel and glibc.

#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

const Case* first_case = nullptr;
char** command_line = nullptr;

/// Calls `visit(full name, case, calls)` for each way to run each case.
template <typename Visit>
void for_each_case(Visit visit) {
  for (const Case* entry = first_case; entry != nullptr; entry = entry->next) {
    const std::string name = std::string(entry->group) + "/" + entry->name;
    if (entry->kind != Case::Kind::both_ways) {
      visit(name, *entry, kLibc);
      continue;
    }
    for (const Calls calls : {kLibc, kRaw}) visit(name + "/" + calls.name(), *entry, calls);
  }
}

void list_cases() {
  for_each_case([](const std::string& name, const Case& entry, Calls) {
    if (entry.kind != Case::Kind::driven) say("%s", name.c_str());
  });
}

Paging parse_paging(const char* text) {
  if (text == std::string_view("native")) return {};
  char* suffix = nullptr;
  const std::size_t budget = std::strtoul(text, &suffix, 10) * kMiB;
  const bool in_transit = suffix == std::string_view("M,in-transit");
  if (budget == 0 || budget > kLarge || (!in_transit && suffix != std::string_view("M"))) {
    fail("compat: \"%s\" is not native, or a budget from 1M to 32M such as 8M,in-transit", text);
  }
  return {budget, in_transit};
}

void run_case(const char* wanted) {
  for_each_case([&](const std::string& name, const Case& entry, Calls calls) {
    if (name != wanted) return;
    entry.body(calls);
    announce_pass();
    std::exit(0);
  });
  fail("compat: there is no case \"%s\"; see --list", wanted);
}

}  // namespace

Case::Case(const char* group_name, const char* case_name, Kind case_kind, void (*case_body)(Calls))
    : group(group_name), name(case_name), kind(case_kind), body(case_body), next(first_case) {
  first_case = this;
}

void announce_pass() { say("passed"); }

std::array<char*, 4> command_for(const char* name) {
  return {command_line[0], command_line[1], const_cast<char*>(name), nullptr};
}

}  // namespace far::compat

int main(int count, char** arguments) {
  using namespace far::compat;
  command_line = arguments;
  if (count == 2 && arguments[1] == std::string_view("--list")) {
    list_cases();
    return 0;
  }
  if (count != 3) fail("usage: compat --list | compat native|BUDGET[,in-transit] CASE");
  paging = parse_paging(arguments[1]);
  run_case(arguments[2]);
}
