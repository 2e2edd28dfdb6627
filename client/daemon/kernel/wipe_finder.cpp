#include "client/daemon/kernel/wipe_finder.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <thread>

#include "base/smaps.h"
#include "base/words.h"

namespace far {
namespace {

namespace fs = std::filesystem;

/// A user chose the file. A real one has a kilobyte for each mapping.
constexpr off_t kLongestFile = gib(1).count;
constexpr std::size_t kMostWipes = 1U << 20U;

/// Calls `visit(line)` until that returns false. Returns false if the file cannot be read.
template <typename Visit>
bool for_each_line(const Fd& file, Visit visit) {
  std::string buffer(kib(64).count, '\0');
  std::size_t unfinished = 0;
  for (off_t offset = 0; offset < kLongestFile && unfinished < buffer.size();) {
    const ssize_t size =
        ::pread(file.get(), &buffer[unfinished], buffer.size() - unfinished, offset);
    if (size <= 0) return size == 0;
    offset += size;
    std::string_view text(buffer.data(), unfinished + static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
      if (!visit(text.substr(0, end))) return true;
    }
    unfinished = text.size();
    std::memmove(buffer.data(), text.data(), text.size());
  }
  return false;
}

Wipes read_wipes(const Fd& smaps) {
  std::vector<PageRange> wipes;
  SmapsArea area;
  const bool whole = for_each_line(smaps, [&](std::string_view line) {
    if (area.read(line) && area.has("wf")) wipes.push_back(area.range);
    return wipes.size() < kMostWipes;
  });
  // The identity page is always among them, unless the process has ended.
  return whole && !wipes.empty() && wipes.size() < kMostWipes ? Wipes(std::move(wipes)) : Wipes{};
}

/// A user chose `proc`, and may have mounted anything inside it.
Fd open_in(const Fd& proc, std::uint64_t process, std::string_view name) {
  const open_how how{.flags = O_RDONLY | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  const std::string path = std::to_string(process) + "/" + std::string(name);
  return Fd(::syscall(SYS_openat2, proc.get(), path.c_str(), &how, sizeof how));
}

bool has_mapping(const Fd& proc, std::uint64_t process, PageRange wanted) {
  SmapsArea area;
  for_each_line(open_in(proc, process, "maps"), [&](std::string_view line) {
    area.read(line);
    return area.range.first < wanted.first;
  });
  return area.range == wanted;
}

std::vector<std::uint64_t> processes_newest_first(const Fd& proc) {
  struct statfs facts {};
  if (::fstatfs(proc.get(), &facts) != 0 || facts.f_type != PROC_SUPER_MAGIC) return {};
  std::vector<std::uint64_t> processes;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd/" + std::to_string(proc.get()))) {
    const std::uint64_t number = leading_number(entry.path().filename().native());
    if (number != 0) processes.push_back(number);
  }
  std::ranges::sort(processes, std::greater{});
  return processes;
}

/// A userfaultfd does not say whose it is. But a page that it lets go of splits a mapping, and only
/// in the right process does that split come and go.
Fd search_for_smaps(const Fd& proc, const Userfault& gate, PageRange mark) {
  for (const std::uint64_t process : processes_newest_first(proc)) {
    // Relatives have the same addresses.
    static std::mutex marking;
    const std::scoped_lock lock(marking);
    if (!gate.unwatch(mark).ok()) break;
    const bool came = has_mapping(proc, process, mark);
    if (!gate.watch(mark, Userfault::Mode::marked).ok()) break;
    if (came && !has_mapping(proc, process, mark)) return open_in(proc, process, "smaps");
  }
  return {};
}

/// Unlike std::async's, its future can be dropped without waiting.
template <typename Work>
std::future<Wipes> in_background(Work work) {
  std::packaged_task<Wipes()> task([work = std::move(work)]() mutable {
    try {
      return work();
    } catch (const fs::filesystem_error&) {
      return Wipes{};
    }
  });
  std::future<Wipes> answer = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return {};
  }
  return answer;
}

}  // namespace

WipeFinder::Proc WipeFinder::keep_if_foreign(UntrustedFd proc) {
  struct statx theirs {};
  struct statx own {};
  if (!proc.valid() ||
      ::statx(proc.fd().get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &theirs) != 0 ||
      (::statx(AT_FDCWD, "/proc", 0, 0, &own) == 0 && own.stx_dev_major == theirs.stx_dev_major &&
       own.stx_dev_minor == theirs.stx_dev_minor)) {
    return nullptr;
  }
  return std::make_shared<const UntrustedFd>(std::move(proc));
}

std::future<Wipes> WipeFinder::find(const Userfault& gate, PageNumber identity_page,
                                    Proc proc) const {
  if (opened_ && opened_->file.valid() && gate.fd().valid()) {
    return in_background([opened = opened_] {
      const std::scoped_lock lock(opened->reading);
      return read_wipes(opened->file.fd());
    });
  }
  // With no gate the parent has run on, and may have changed its advice.
  if (!gate.fd().valid()) return in_background([] { return Wipes{}; });
  Result<Userfault> own_gate = gate.duplicate();
  if (!own_gate.ok()) return {};
  return in_background([gate = std::move(*own_gate), identity_page, proc = std::move(proc)] {
    const PageRange mark = shim::GatePages(identity_page).search;
    Fd smaps = proc ? search_for_smaps(proc->fd(), gate, mark) : Fd{};
    if (!smaps.valid())
      smaps = search_for_smaps(Fd(::open("/proc", O_PATH | O_CLOEXEC)), gate, mark);
    return read_wipes(smaps);
  });
}

}  // namespace far
