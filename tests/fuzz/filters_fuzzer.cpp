// The shim's reading of seccomp filters: any bytes are safe, and it agrees with libseccomp's rules.

#include <linux/audit.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "preload/sandbox/filter.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

fuzz::Milestone rule_matched("a rule with an argument matches");
fuzz::Milestone rule_missed("a rule with an argument does not match");

std::vector<sock_filter> compile(scmp_filter_ctx rules) {
  const int file = ::memfd_create("filter", 0);
  insist(::seccomp_export_bpf(rules, file) == 0, "libseccomp gives a filter");
  std::vector<sock_filter> filter(::lseek(file, 0, SEEK_END) / sizeof(sock_filter));
  insist(::pread(file, filter.data(), filter.size() * sizeof(sock_filter), 0) > 0,
         "it can be read");
  ::close(file);
  ::seccomp_release(rules);
  return filter;
}

void check_rules(fuzz::Input input) {
  constexpr std::uint64_t kUnit = 0x7fff'ffff;
  scmp_filter_ctx rules = ::seccomp_init(SCMP_ACT_TRAP);
  std::map<int, std::uint64_t> least;
  for (int rule = 0; rule < 4; ++rule)
    least[static_cast<int>(input.below(40))] = input.below(5) * kUnit;
  for (const auto& [number, bound] : least) {
    const scmp_arg_cmp comparison{1, SCMP_CMP_GE, bound, 0};
    ::seccomp_rule_add_array(rules, SCMP_ACT_ALLOW, number, 1, &comparison);
  }
  const std::vector<sock_filter> filter = compile(rules);
  for (int number = 0; number < 40; ++number) {
    const seccomp_data call{
        .nr = number, .arch = AUDIT_ARCH_X86_64, .args = {0, input.below(5) * kUnit}};
    const bool is_allowed = least.contains(number) && call.args[1] >= least[number];
    if (least.contains(number)) (is_allowed ? rule_matched : rule_missed).reach();
    insist(shim::run_filter(filter, call) == (is_allowed ? SECCOMP_RET_ALLOW : SECCOMP_RET_TRAP),
           "a call gets the action of its rule");
  }
  insist(!shim::leaves_room_for_shim(filter), "four calls are too few for the shim");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<sock_filter> filter(size / sizeof(sock_filter));
  if (!filter.empty()) std::memcpy(filter.data(), data, filter.size() * sizeof(sock_filter));
  if (shim::leaves_room_for_shim(filter)) {
    insist(!filter.empty(), "an empty filter allows nothing");
  }
  check_rules({data, size});
  return 0;
}
