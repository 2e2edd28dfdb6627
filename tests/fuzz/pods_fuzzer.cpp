// The names of the kubelet's folders of logs, and the cgroups in which it puts pods.

#include <fmt/core.h>

#include <string>

#include "client/daemon/admission/pod_logs.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

fuzz::Milestone name_accepted("a folder's name is accepted");
fuzz::Milestone name_refused("a folder's name is refused");

void check_cgroups(const PodLogs& logs) {
  const std::string uid(logs.uid);
  if (uid.find_first_of("/.") != std::string::npos) return;
  std::string escaped = uid;
  std::ranges::replace(escaped, '-', '_');
  const auto names_it = [&](const std::string& path) {
    return logs.place_in(path) != std::string::npos;
  };
  for (const std::string_view more : {"", "0"}) {
    insist(names_it(fmt::format("/kubepods/burstable/pod{}{}/1f", uid, more)) == more.empty(),
           "the cgroupfs driver's path names the pod with just that UID");
    insist(names_it(fmt::format("/../kubepods-pod{}{}.slice/crio-1f.scope", escaped, more)) ==
               more.empty(),
           "the systemd driver's path names the pod with just that UID");
  }
}

void check(const std::string& folder) {
  const std::optional<PodLogs> logs = PodLogs::parse(folder);
  if (!logs) return name_refused.reach();
  name_accepted.reach();
  for (const std::string_view part : {logs->space, logs->name, logs->uid}) {
    insist(!part.empty() && part.find('_') == std::string_view::npos, "a part is one word");
  }
  insist(std::string(logs->space) + "_" + std::string(logs->name) + "_" + std::string(logs->uid) ==
             folder,
         "the parts make up the name");
  check_cgroups(*logs);
}

/// Few random texts have two underscores.
std::string plausible_name(fuzz::Input input) {
  constexpr std::string_view kLetters = "abc012-_";
  std::string text(input.below(32), ' ');
  for (char& letter : text) letter = kLetters[input.below(kLetters.size())];
  return text;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  check(std::string(reinterpret_cast<const char*>(data), size));
  check(plausible_name({data, size}));
  return 0;
}
