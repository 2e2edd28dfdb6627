#include "client/pager/jobs/quota.h"

#include "base/log.h"

namespace far {
namespace {

std::string_view consequence_of(Resource resource) {
  switch (resource) {
    case Resource::connections:
      return "new ones were refused; at twice as many, a process that forks waits";
    case Resource::regions:
      return "new mappings stayed local";
    case Resource::table_bytes:
      return "new memory stayed local; at twice as much, the user's processes wait";
    case Resource::line_cache_pages:
      return "its caches of short lines stopped growing";
    default:
      return "pages stayed local, beyond the budget";
  }
}

}  // namespace

void Quota::report(Resource resource) {
  std::string& report = reports_[resource];
  if (!report.empty()) return;
  report = fmt::format("{}, so {}", account.describe_limit(resource), consequence_of(resource));
  log::warning("{}: {}", who_, report);
}

void Quota::report_unsaved(std::uint64_t bytes) {
  std::string& report = reports_[Resource::state_bytes];
  if (report.empty() == (bytes == 0)) return;
  if (bytes == 0) {
    report.clear();
    return log::info("{} can outlive a restart again", who_);
  }
  report = fmt::format(
      "{}, so a restart of fard would stop some of the job's processes; give that file system more "
      "room",
      account.room(Resource::state_bytes) < bytes ? account.describe_limit(Resource::state_bytes)
                                                  : "fard's state directory is full");
  log::warning("{}: {}", who_, report);
}

std::optional<std::string> Quota::why_not_reserve(Pages size) const {
  const Pages more = size.beyond(Pages{bill_.amount(Resource::reserved_pages)});
  if (!on_host_nodes || more.count <= account.room(Resource::reserved_pages)) return {};
  return account.describe_limit(Resource::reserved_pages);
}

}  // namespace far
