#include "preload/attach/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <numeric>

#include "preload/proc_file.h"

namespace far::shim {
namespace {

constexpr Bytes kUnlimited{UINT64_MAX};
constexpr std::string_view kUp = "/..";

using Path = std::array<char, 1024>;

std::string_view view(const Path& path) { return path.data(); }

/// mountinfo writes a space or a backslash as three octal digits. A path that does not fit is
/// empty.
Path to_path(std::string_view text, bool escaped) {
  Path path{};
  if (text.size() >= path.size()) return path;
  for (char* letter = path.data(); !text.empty(); ++letter) {
    const bool octal = escaped && text.front() == '\\' && text.size() >= 4;
    *letter = octal ? static_cast<char>(leading_number({&text[1], 3}, 8)) : text.front();
    text.remove_prefix(octal ? 4 : 1);
  }
  return path;
}

/// Invalid unless it is a cgroup.
Fd open_cgroup(int parent, const char* path) {
  Fd directory(::openat(parent, *path == '\0' ? "." : path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct statfs facts {};
  if (::fstatfs(directory.get(), &facts) != 0 || facts.f_type != CGROUP2_SUPER_MAGIC) return {};
  return directory;
}

std::uint64_t id_of(const Fd& cgroup) { return cgroup.facts()->st_ino; }

Path own_path() {
  ProcFile groups("/proc/thread-self/cgroup");
  while (const auto line = groups.next_line()) {
    if (line->starts_with("0::/")) return to_path({&(*line)[3], line->size() - 3}, false);
  }
  return {};
}

bool holds_this_process(const Fd& cgroup) {
  const auto self = static_cast<std::uint64_t>(::getpid());
  ProcFile processes(cgroup, "cgroup.procs");
  while (const auto line = processes.next_line()) {
    if (leading_number(*line) == self) return true;
  }
  return false;
}

/// A mount from outside the cgroup namespace tells only how deep that namespace's root lies.
Fd search(const Fd& top, std::size_t depth, const char* relative) {
  if (depth == 0) {
    Fd candidate = open_cgroup(top.get(), relative);
    return holds_this_process(candidate) ? std::move(candidate) : Fd{};
  }
  alignas(dirent64) std::array<char, 512> names{};
  for (ssize_t size = 0; (size = ::getdents64(top.get(), names.data(), names.size())) > 0;) {
    for (const char* at = names.data(); at < names.data() + size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(at);
      at += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (entry->d_type != DT_DIR || name == "." || name == "..") continue;
      Fd found = search(open_cgroup(top.get(), entry->d_name), depth - 1, relative);
      if (found.valid()) return found;
    }
  }
  return {};
}

/// `root` is the cgroup that shows at the top of `mount`.
Fd find_in_mount(const Fd& mount, std::string_view root, const Path& own) {
  std::size_t depth = 0;
  for (; root.starts_with(kUp); ++depth) root.remove_prefix(kUp.size());
  if (root == "/") root = "";
  if (depth > 0) return root.empty() ? search(mount, depth, &own[1]) : Fd{};
  if (!view(own).starts_with(root)) return {};
  const char* rest = &own[root.size()];
  if (*rest != '/' && *rest != '\0') return {};
  return open_cgroup(mount.get(), *rest == '/' ? rest + 1 : rest);
}

Fd find(const Path& own) {
  ProcFile mounts("/proc/thread-self/mountinfo");
  while (std::optional<std::string_view> line = mounts.next_line()) {
    if (line->find(" - cgroup2 ") == std::string_view::npos) continue;
    for (int skipped = 0; skipped < 3; ++skipped) take_word(*line);
    const Path root = to_path(take_word(*line), true);
    const Fd mount = open_cgroup(AT_FDCWD, to_path(take_word(*line), true).data());
    if (Fd found = find_in_mount(mount, view(root), own); found.valid()) return found;
  }
  return {};
}

/// Nothing if the file is there and cannot be read.
std::optional<Bytes> read_limit(const Fd& cgroup, const char* name) {
  ProcFile file(cgroup, name);
  if (!file.is_open() && errno == ENOENT) return kUnlimited;
  const std::optional<std::string_view> line = file.next_line();
  if (!line) return {};
  return *line == "max" ? kUnlimited : Bytes{leading_number(*line)};
}

bool read_use(const Fd& cgroup, CgroupUse& use) {
  Bytes charged;
  Bytes reclaimable;
  ProcFile statistics(cgroup, "memory.stat");
  while (std::optional<std::string_view> line = statistics.next_line()) {
    const std::string_view key = take_word(*line);
    const Bytes size{leading_number(take_word(*line))};
    if (key == "anon") use.anonymous = size;
    // "file" includes tmpfs and locked pages, which are on neither list of file pages.
    if (key == "file" || key == "kernel" || key == "sock") charged += size;
    if (key == "active_file" || key == "inactive_file" || key == "slab_reclaimable") {
      reclaimable += size;
    }
  }
  use.id = id_of(cgroup);
  use.other = charged.beyond(reclaimable);
  return statistics.is_open();
}

}  // namespace

void CgroupWatch::follow_moves() {
  const Path path = own_path();
  const std::size_t hash = std::accumulate(
      path.begin(), path.begin() + view(path).size(), std::size_t{0},
      [](std::size_t sum, char letter) { return sum * 131 + static_cast<unsigned char>(letter); });
  if (view(path).empty() || std::exchange(path_hash_, hash) == hash) return;
  if (Fd found = find(path); found.valid()) own_ = std::move(found);
}

template <typename Visit>
bool CgroupWatch::for_each_limit(Visit visit) {
  follow_moves();
  if (!own_.valid()) return false;
  for (Fd cgroup = open_cgroup(own_.get(), "."); cgroup.valid();) {
    const std::optional<Bytes> most = read_limit(cgroup, "memory.max");
    const std::optional<Bytes> high = read_limit(cgroup, "memory.high");
    if (!most || !high) return false;
    const Bytes limit = std::min(*most, *high);
    if (limit != kUnlimited && !visit(cgroup, limit)) return false;
    Fd parent = open_cgroup(cgroup.get(), "..");
    if (id_of(parent) == id_of(cgroup)) break;
    cgroup = std::move(parent);
  }
  return true;
}

std::optional<CgroupUse> CgroupWatch::measure() {
  CgroupUse use;
  const bool known = for_each_limit([&](const Fd& cgroup, Bytes limit) {
    const bool is_nearest = use.id == 0;
    use.limit = is_nearest ? limit : std::min(use.limit, limit);
    return !is_nearest || read_use(cgroup, use);
  });
  return known ? std::optional(use) : std::nullopt;
}

void CgroupWatch::publish(RoomReport& report) {
  const auto room_in = [](const CgroupUse& use) {
    return use.limit.beyond(use.anonymous + use.other);
  };
  const std::uint64_t heap_pages = report.heap_pages;
  CgroupUse tightest;
  const bool known = for_each_limit([&](const Fd& cgroup, Bytes limit) {
    CgroupUse use{.limit = limit};
    if (!read_use(cgroup, use)) return false;
    if (tightest.id == 0 || room_in(use) < room_in(tightest)) tightest = use;
    return true;
  });
  if (known) {
    report.heap_pages_then = heap_pages;
    report.limit_bytes = tightest.limit.count;
    report.used_bytes = (tightest.anonymous + tightest.other).count;
    report.id = tightest.id;
  }
  report.asked = 0;
}

void CgroupWatch::publish(CgroupReport& report) {
  const std::optional<CgroupUse> use = measure();
  if (!use) return;
  report.id = use->id;
  report.limit_bytes = use->limit.count;
  report.anonymous_bytes = use->anonymous.count;
  report.other_bytes = use->other.count;
  report.state = CgroupReport::State::fresh;
}

}  // namespace far::shim
