#include "client/pager/advice/headroom.h"

#include <map>

#include "base/text.h"
#include "client/pager/evict/footprint.h"

namespace far {
namespace {

constexpr Bytes kHostMargin = mib(64);

struct CgroupFigures {
  Bytes limit;
  Bytes used;
  /// What the job's heap has grown by since those were measured.
  Bytes growth;
  bool fresh = false;
  Bytes remote;
};

/// For page tables, the program's files, and the evictor's buffers once pages leave again.
Bytes cgroup_margin(Bytes limit) {
  return std::min(limit / 32, mib(128)) + std::min(mib(6), limit / 8);
}

/// Under zero are the processes that have named no cgroup.
std::map<std::uint64_t, CgroupFigures> by_cgroup(std::span<Process* const> processes) {
  std::map<std::uint64_t, CgroupFigures> cgroups;
  for (const Process* process : processes) {
    const shim::Channel* channel = process->channel();
    const std::uint64_t id = channel == nullptr ? 0 : channel->room.id.load();
    CgroupFigures& known = cgroups[id];
    known.remote += to_bytes(process->pages.remote());
    if (id == 0) continue;
    const shim::RoomReport& report = channel->room;
    const bool fresh = report.asked == 0;
    if (known.fresh && !fresh) continue;
    known = {reported_size(report.limit_bytes), reported_size(report.used_bytes),
             to_bytes(process->job.resident().beyond(Pages{report.heap_pages_then})), fresh,
             known.remote};
  }
  return cgroups;
}

}  // namespace

Headroom Headroom::measure(std::span<Process* const> processes, AvailableMemory available,
                           Margin margin) {
  Headroom room;
  if (processes.empty()) return room;
  const Pages resident = processes.front()->job.resident();
  const auto weigh = [&](const std::string& what, Bytes free, Bytes least_free, Bytes remote) {
    // With less than a chunk beyond the margin, a fault could wait at the ceiling for ever.
    const Bytes spare = (least_free + to_bytes(kChunkPages)) * static_cast<std::uint64_t>(margin);
    if (room.shortage || remote + spare <= free) return;
    room.shortage =
        fmt::format("{} has {} free, and needs {} to spare besides the {} that is on the nodes",
                    what, format_size(free), format_size(spare), format_size(remote));
  };
  const auto allow = [&](Bytes growth) {
    room.ceiling = std::min(room.ceiling, resident + to_pages(growth));
  };

  std::map<std::uint64_t, CgroupFigures> cgroups = by_cgroup(processes);
  Bytes all_remote;
  const Bytes unplaced = cgroups[0].remote;
  for (const auto& [id, cgroup] : cgroups) {
    all_remote += cgroup.remote;
    if (id == 0) continue;
    const Bytes free = cgroup.limit.beyond(cgroup.used);
    // Growth also counts pages that were only found, as after a restart. A fresh figure needs none.
    weigh(fmt::format("its cgroup, with a limit of {},", format_size(cgroup.limit)),
          cgroup.fresh ? free : free.beyond(cgroup.growth), cgroup_margin(cgroup.limit),
          cgroup.remote + unplaced);
    allow(free.beyond(cgroup.growth + cgroup_margin(cgroup.limit)));
  }
  if (const std::optional<Bytes> free = available == nullptr ? std::nullopt : available()) {
    weigh("this machine", *free, kHostMargin, all_remote);
    allow(free->beyond(kHostMargin));
  }
  return room;
}

void Headroom::ask(Process& process) {
  if (process.channel() == nullptr) return;
  publish_heap_size(process);
  process.channel()->room.asked = 1;
  if (process.space->connected()) process.space->nudge();
}

bool Headroom::has_answered(const Process* process) {
  return !process->fence.may_evict() || process->channel()->room.asked == 0;
}

void Headroom::publish_heap_size(const Process& process) {
  if (shim::Channel* channel = process.channel()) {
    channel->room.heap_pages.store(process.job.resident().count, std::memory_order_relaxed);
  }
}

}  // namespace far
