#include "cli/memory_survey.h"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "base/text.h"
#include "cli/program_check.h"

namespace far::cli {
namespace {

constexpr std::string_view kShim = "libfar.so";
constexpr std::string_view kChannel = "memfd:far-channel";
/// The kernel fills a mapping far faster than this.
constexpr Duration kProbation = std::chrono::milliseconds(500);
constexpr Bytes kLeastFilling = mib(4);

bool has(const std::string& text, std::string_view part) { return text.find(part) != text.npos; }

std::string why_unattached(const ProcessFacts& process, const std::string& maps) {
  const pid_t pid = process.pid;
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), ignored);
  if (const auto obstacle = find_obstacle(program)) return *obstacle;
  if (maps.empty()) return "it has privileges or another user, so far cannot look for the cause";
  if (process.seccomp_filters > ProcessFacts::of(::getpid()).seccomp_filters) {
    return "it has a seccomp filter, which may forbid calls that far needs";
  }
  if (has(read_proc(pid, "environ"), kShim) && does_without_libc(program)) {
    return "it is linked statically, and could not be given an evictor";
  }
  if (has(maps, kShim)) {
    return "it came from a raw fork, unless it has printed why it runs in local memory";
  }
  if (has(read_proc(pid, "environ"), kShim)) {
    return "the loader left libfar.so out; its user must be able to read that file";
  }
  return "its environment has lost LD_PRELOAD; keep that and the FAR_ variables, which env -i, "
         "sudo and su - clear";
}

std::string describe(std::string_view name, Bytes size, std::string_view cause) {
  return fmt::format("{} never attached, and kept {} or more in local memory: {}", name,
                     format_size(size), cause);
}

}  // namespace

void MemorySurvey::look(const std::vector<ProcessFacts>& family, Bytes large,
                        std::uint32_t attached) {
  any_attached_ = any_attached_ || attached > 0;
  most_processes_ = std::max(most_processes_, family.size());
  auto known = std::exchange(attached_, {});
  Bytes sum;
  // Libraries and shared memory are likely to be the same in each.
  Bytes in_files;
  for (const ProcessFacts& process : family) {
    peak_file_ = std::max(peak_file_, process.file);
    // What a process shares with fard does not count, and its evictor tells the rest.
    if (process.shared > peak_shared_ && !has(read_proc(process.pid, "maps"), kChannel))
      peak_shared_ =
          std::min(process.shared, std::max(peak_shared_, ProcessFacts::of(process.pid).shared));
    sum += process.anonymous;
    peak_ = std::max(peak_, process.peak_resident);
    in_files = std::max(in_files, process.resident.beyond(process.anonymous));
    if (process.anonymous <= large || !finding_.empty()) continue;
    if (!attached_.insert(known.extract({process.pid, process.name})).inserted)
      examine(process, large, attached);
  }
  if (suspect_ && Clock::now() - suspect_->since > kProbation * 3) judge_suspect(attached);
  most_in_files_ = std::max(most_in_files_, in_files);
  sum += in_files;
  // A child shows its parent's memory for the moment before it calls exec.
  peak_ = std::max(peak_, std::min(sum, std::exchange(last_sum_, sum)));
}

void MemorySurvey::examine(const ProcessFacts& process, Bytes large, std::uint32_t attached) {
  const bool is_suspect = suspect_ && suspect_->process.pid == process.pid;
  if (is_suspect && Clock::now() - suspect_->since < kProbation) return;
  // The evictor comes first, and the channel goes last. A child of vfork has only the channel.
  const bool has_evictor = runs_evictor(process.pid);
  const std::string maps = read_proc(process.pid, "maps");
  const bool has_channel = has(maps, kChannel);
  if (has_channel || (has_evictor && maps.empty())) {
    attached_.emplace(process.pid, process.name);
    any_attached_ = true;
  }
  if (has_evictor || has_channel) {
    if (is_suspect) suspect_.reset();
    return;
  }
  const bool has_shim = maps.empty() || has(maps, kShim) ||
                        does_without_libc(fmt::format("/proc/{}/exe", process.pid));
  if (any_attached_ && has_shim && is_mere_fork(process.pid)) return;
  const std::string cause = why_unattached(process, maps);
  // It may have ended, or become another program, meanwhile.
  if (ProcessFacts::of(process.pid).anonymous <= large) return;
  std::string finding = describe(process.name, process.anonymous, cause);
  if (!has_shim ||
      (is_suspect && process.anonymous < suspect_->process.anonymous + kLeastFilling)) {
    finding_ = std::move(finding);
  } else if (is_suspect || !suspect_) {
    suspect_ = {process, Clock::now(), attached, std::move(finding)};
  }
}

void MemorySurvey::judge_suspect(std::uint32_t attached) {
  if (finding_.empty() && attached == suspect_->attached_before) finding_ = suspect_->finding;
  suspect_.reset();
}

void MemorySurvey::conclude(const Totals& totals, Bytes large, std::uint32_t attached,
                            const std::optional<std::string>& obstacle) {
  peak_ = std::max(peak_, totals.peak_resident);
  if (suspect_) judge_suspect(attached);
  if (!finding_.empty() || attached > 0 || any_attached_ || most_processes_ > 1) return;
  const Bytes size = totals.peak_resident.beyond(most_in_files_);
  // A file is mapped many pages to a fault, and anonymous memory usually one.
  if (size > large && to_bytes(Pages{totals.faults}) > size / 2) {
    finding_ = describe("the command", size,
                        obstacle.value_or("it lost LD_PRELOAD, or ended before it could attach"));
  }
}

}  // namespace far::cli
