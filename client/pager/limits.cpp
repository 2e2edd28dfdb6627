#include "client/pager/limits.h"

#include "base/log.h"

namespace far {
namespace {

/// A line with its place in a cache, or a region or a range with its node in a tree.
constexpr std::size_t kSmallRecordSize = 96;

std::string_view consequence_of(Resource resource) {
  switch (resource) {
    case Resource::connections:
      return "new ones were refused; at twice as many, a process that forks waits";
    case Resource::regions:
      return "new mappings stayed local";
    case Resource::table_bytes:
      return "new memory stayed local; at twice as much, the user's processes wait";
    default:
      return "pages stayed local, beyond the budget";
  }
}

}  // namespace

void settle_bill(const Context& context, Process& process) {
  const Unknowns& unknowns = process.unknowns;
  const std::size_t small_records =
      process.lines + process.regions.size() + unknowns.doubtful.range_count() +
      unknowns.settling.range_count() + unknowns.unsurveyed.range_count();
  process.bill.set(Resource::connections, 1);
  process.bill.set(Resource::regions, process.regions.size());
  process.bill.set(Resource::table_bytes, process.pages.chunk_count() * kChunkTableSize +
                                              small_records * kSmallRecordSize);
  if (!context.sharing.hosts_nodes) return;
  const Pages leaving =
      process.task.kind == shim::Task::Kind::survey ? Pages{} : process.task.pages;
  process.bill.set(Resource::remote_pages, (process.slots + leaving).count);
}

void report_limit(Job& job, Resource resource) {
  std::string& report = job.limits_met[resource];
  if (!report.empty()) return;
  report = fmt::format("{}, so {}", job.account.describe_limit(resource), consequence_of(resource));
  log::warning("job \"{}\" ({}) of user {}: {}", job.name, job.command, job.user, report);
}

}  // namespace far
