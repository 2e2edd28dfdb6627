#include "preload/evictor/thread_watch.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstdio>

#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/proc_file.h"

namespace far::shim {
namespace {

struct ThreadFacts {
  char state = 'X';
  std::uint64_t user_ticks = 0;
  std::uint64_t thread_count = 0;
  int status = 0;

  bool may_be_discarding() const { return state == 'R' || state == 'D'; }
};

ThreadFacts read_stat(const char* path) {
  constexpr int kUserTicksField = 14;
  constexpr int kThreadCountField = 20;
  constexpr int kStatusField = 52;
  ProcFile file(path);
  std::string_view line = file.next_line().value_or("");
  // The name before this point may contain anything.
  const std::size_t name_end = line.rfind(')');
  if (name_end == std::string_view::npos) return {};
  line.remove_prefix(name_end + 1);
  ThreadFacts facts;
  for (int field = 3; field <= kStatusField; ++field) {
    const std::string_view word = take_word(line);
    if (field == 3 && !word.empty()) facts.state = word.front();
    if (field == kUserTicksField) facts.user_ticks = leading_number(word);
    if (field == kThreadCountField) facts.thread_count = leading_number(word);
    if (field == kStatusField) facts.status = static_cast<int>(leading_number(word));
  }
  return facts;
}

ThreadFacts read_thread(std::uint32_t thread) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/task/%u/stat", thread);
  return read_stat(path.data());
}

/// As /proc numbers it, which may be another PID namespace's number.
std::uint64_t own_thread() {
  ProcFile file("/proc/thread-self/stat");
  return leading_number(file.next_line().value_or(""));
}

Bytes resident_part_of_channel() {
  std::array<unsigned char, sizeof(Channel) / kPageSize> flags{};
  ::mincore(this_process().channel, sizeof(Channel), flags.data());
  Pages resident;
  for (const unsigned char page : flags) resident += Pages{page & 1U};
  return to_bytes(resident) + Bytes{this_process().channel.load()->own_line_cache_bytes};
}

}  // namespace

void measure_footprint(Footprint& footprint) {
  ProcFile status("/proc/thread-self/status");
  while (std::optional<std::string_view> line = status.next_line()) {
    const std::string_view key = take_word(*line);
    const Bytes size = kib(leading_number(take_word(*line)));
    if (key == "VmRSS:") footprint.resident_bytes = size.count;
    if (key == "VmHWM:") footprint.peak_resident_bytes = size.count;
    if (key == "RssAnon:") footprint.anonymous_bytes = size.count;
    if (key == "RssShmem:") footprint.shared_bytes = size.beyond(resident_part_of_channel()).count;
    if (key == "RssFile:") footprint.file_bytes = size.count;
    if (key == "VmLck:") footprint.locked_bytes = size.count;
    if (key == "VmPin:") footprint.pinned_bytes = size.count;
  }
}

void end_if_last_thread() {
  const ThreadFacts leader = read_stat("/proc/self/stat");
  if (leader.state == 'Z' && leader.thread_count == 2)
    kernel::call(SYS_exit, WEXITSTATUS(leader.status));
}

bool has_huge_pages() {
  ProcFile setting("/sys/kernel/mm/transparent_hugepage/enabled");
  return setting.next_line().value_or("[never]").find("[never]") == std::string_view::npos;
}

namespace thread_count {
namespace {

constinit unsigned* count = nullptr;

}  // namespace

void prepare() { count = static_cast<unsigned*>(::dlsym(RTLD_DEFAULT, "__nptl_nthreads")); }

void add(int change) {
  if (count != nullptr) __atomic_fetch_add(count, change, __ATOMIC_SEQ_CST);
}

unsigned of_program() { return count == nullptr ? 0 : __atomic_load_n(count, __ATOMIC_SEQ_CST); }

}  // namespace thread_count

void ThreadWatch::start() {
  constexpr std::int64_t kBlindWaitMs = 2000;
  count_ = 0;
  const std::uint64_t self = own_thread();
  const Fd folder(::open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  bool complete = folder.valid();
  alignas(dirent64) std::array<char, 4096> names{};
  for (ssize_t size = 0; (size = ::getdents64(folder.get(), names.data(), names.size())) > 0;) {
    for (const char* at = names.data(); at < names.data() + size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(at);
      at += entry->d_reclen;
      const auto thread = static_cast<std::uint32_t>(leading_number(entry->d_name));
      if (thread == 0 || thread == self) continue;
      const ThreadFacts facts = read_thread(thread);
      if (!facts.may_be_discarding()) continue;
      complete = complete && count_ < suspects_.size();
      if (complete) suspects_[count_++] = {thread, facts.user_ticks};
    }
  }
  not_before_ms_ = complete ? 0 : kernel::now_ms() + kBlindWaitMs;
}

bool ThreadWatch::all_moved_on() {
  for (std::size_t index = count_; index-- > 0;) {
    const ThreadFacts facts = read_thread(suspects_[index].thread);
    // The count is rounded, so one more tick proves nothing.
    if (!facts.may_be_discarding() || facts.user_ticks > suspects_[index].user_ticks + 1) {
      suspects_[index] = suspects_[--count_];
    }
  }
  return count_ == 0 && kernel::now_ms() >= not_before_ms_;
}

}  // namespace far::shim
