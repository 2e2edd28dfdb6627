#include "client/daemon/admission/pod_names.h"

#include "base/error.h"
#include "base/log.h"
#include "client/daemon/admission/pod_logs.h"
#include "client/system/peer_pod.h"

namespace far {

namespace fs = std::filesystem;

PodNames::PodNames(fs::path logs, fs::path links)
    : logs_(std::move(logs)), links_(std::move(links)) {
  if (!logs_.empty()) fs::create_directories(links_);
}

void PodNames::learn(Pod pod, const Fd& socket) {
  if (logs_.empty() || pod == Pod::host) return;
  try {
    // Each time, because a pid namespace's number may have been another pod's.
    const fs::path logs = logs_of(cgroup_of_peer(socket));
    const fs::path link = link_of(pod);
    std::error_code absent;
    if (fs::read_symlink(link, absent) == logs) return;
    forget_deleted_pods();
    fs::remove(link);
    if (!logs.empty()) fs::create_symlink(logs, link);
  } catch (const std::runtime_error& error) {
    log::debug("a pod has no name: {}", error.what());
  }
}

PodName PodNames::find(Pod pod) const {
  std::error_code absent;
  const std::string folder = fs::read_symlink(link_of(pod), absent).filename();
  const PodLogs logs = PodLogs::parse(folder).value_or(PodLogs{});
  return {.space = std::string(logs.space), .name = std::string(logs.name)};
}

fs::path PodNames::link_of(Pod pod) const {
  return links_ / std::to_string(static_cast<std::uint64_t>(pod));
}

fs::path PodNames::logs_of(std::string_view cgroup) const {
  // The outermost, because a pod may be free to name the cgroups inside its own.
  std::size_t outermost = std::string_view::npos;
  fs::path found;
  for (const fs::directory_entry& entry : fs::directory_iterator(logs_)) {
    const std::string folder = entry.path().filename();
    const std::optional<PodLogs> logs = PodLogs::parse(folder);
    if (const std::size_t place = logs ? logs->place_in(cgroup) : outermost; place < outermost) {
      outermost = place;
      found = entry.path();
    }
  }
  return found;
}

void PodNames::forget_deleted_pods() {
  for (const fs::directory_entry& link : fs::directory_iterator(links_)) {
    if (!link.exists()) fs::remove(link);
  }
}

}  // namespace far
