#include <unistd.h>

#include "base/clock.h"
#include "base/words.h"
#include "cli/control/commands.h"
#include "cli/control/core_file.h"
#include "cli/control/daemon_client.h"
#include "cli/control/table.h"

namespace far::cli {
namespace {

using Presence = v1::CorePage::Presence;
/// Whether a page that reads as zeros in the file was missing from the process.
using MissingTest = std::function<bool(PageNumber, Presence)>;

constexpr std::string_view kPidPrefix = "pid:";
constexpr Duration kLongestWait = std::chrono::seconds(90);

std::string id_of(const shim::CoreMark& mark) { return fmt::format("{:08x}", mark.id); }

PageNumber mark_page_of(const v1::CoreStatus& core) {
  return PageNumber::containing(core.mark_address());
}

/// Fills a file with the pages that fard has of one process.
class CoreFiller {
 public:
  CoreFiller(const DaemonClient& daemon, const v1::CoreStatus& core, const CoreFile& file)
      : daemon_(daemon), file_(file) {
    // A process chooses its own mark, and must not lead root to write in another's file.
    if (core.user() != ::geteuid() && core.user() != file.owner()) {
      throw Error("{} does not belong to user {}, whose job it was; run this as that user",
                  file.path(), core.user());
    }
    const shim::CoreMark mark = mark_in(file.read(mark_page_of(core)));
    request_.set_worker(core.worker());
    request_.set_mark(&mark, sizeof mark);
    last_move_ = daemon.call(&Api::OpenCore, request_);
  }

  void fill(PageNumber page, std::span<const std::byte, kPageSize> content) {
    if (file_.fill(page, content)) written_ += Pages{1};
  }

  void finish(const MissingTest& was_missing) {
    const PageRange moved = PageRange::covering(
        last_move_.source_address(), std::min(Bytes{last_move_.bytes()}, to_bytes(kChunkPages)));
    const PageNumber target = PageNumber::containing(last_move_.target_address());
    for (PageNumber page = moved.first; page < moved.end; ++page) {
      fill(page, file_.read(target + (page - moved.first)));
    }
    for (bool more = true; more;) {
      const v1::CoreChunk chunk = read_chunk();
      for (const v1::CorePage& page : chunk.pages()) {
        const PageNumber number = PageNumber::containing(page.address());
        if (page.content().size() != kPageSize || !was_missing(number, page.presence())) continue;
        fill(number, std::as_bytes(std::span(page.content())).first<kPageSize>());
      }
      lost_ += Pages{chunk.lost_pages()};
      request_.set_from_address(chunk.next_address());
      more = chunk.next_address() != 0;
    }
    file_.sync();
    if (lost_ > Pages{}) {
      throw Error("{} still lacks {} that no node could give; see far status, and try again",
                  file_.path(), size_text(to_bytes(lost_).count));
    }
    daemon_.call(&Api::CloseCore, request_);
  }

  void announce() const {
    fmt::print("{} is whole: {} of far pages went into it\n", shown(file_.path()),
               size_text(to_bytes(written_).count));
  }

 private:
  /// fard gives no answer while it waits for a node.
  v1::CoreChunk read_chunk() const {
    for (const Instant deadline = Clock::now() + kLongestWait;; ::sleep(1)) {
      try {
        return daemon_.call(&Api::ReadCore, request_);
      } catch (const Unreachable&) {
        if (Clock::now() > deadline) throw;
      }
    }
  }

  const DaemonClient& daemon_;
  const CoreFile& file_;
  v1::CoreRequest request_;
  v1::CoreMove last_move_;
  Pages written_;
  Pages lost_;
};

CoreFile open_file_of(const v1::CoreStatus& core, const std::string& path) {
  CoreFile file(path);
  if (id_of(mark_in(file.read(mark_page_of(core)))) == core.id()) return file;
  throw Error("{} is not the core file of {} (process {}), and is unchanged", path, core.command(),
              core.pid());
}

CoreFile find_file_of(const v1::CoreStatus& core, const ControlOptions& options) {
  if (!options.core_file.empty()) return open_file_of(core, options.core_file);
  std::string flaw;
  for (const std::string& path : find_core_files(core.directory(), core.pid())) {
    try {
      return open_file_of(core, path);
    } catch (const Error& error) {
      if (flaw.empty()) flaw = fmt::format(" ({})", error.what());
    }
  }
  throw Error(
      "the core file of {} (process {}) lacks {} of far pages, and is not where core_pattern would "
      "put a file{}. If a program collects cores, have it write this one out (coredumpctl dump -o "
      "FILE). Then, within {} s: far core {} FILE --socket {}",
      core.command(), core.pid(), size_text(core.remote_bytes()), flaw, core.seconds_left(),
      core.id(), options.socket_or_default());
}

void complete_dump(const DaemonClient& daemon, const ControlOptions& options) {
  const v1::CoreList list = daemon.call(&Api::ListCores);
  const auto core = std::ranges::find_if(list.cores(), [&](const v1::CoreStatus& known) {
    return !known.running() && known.id() == options.core;
  });
  if (core == list.cores().end()) {
    throw Error(
        "fard keeps no pages for a core \"{}\" of yours: its file is whole, its time is up, or "
        "fard has restarted; far core lists those that it keeps",
        options.core);
  }
  const CoreFile file = find_file_of(*core, options);
  if (options.core_owner != 0 && std::cmp_not_equal(file.owner(), options.core_owner)) {
    throw Error("{} does not belong to user {}, and is unchanged", file.path(), options.core_owner);
  }
  const PageNumber mark = mark_page_of(*core);
  // A copy, or a pipe, may have made zeros of holes or holes of zeros.
  const bool holes_tell = !file.is_hole(mark + Pages{1}) && file.is_hole(mark + Pages{2});
  CoreFiller filler(daemon, *core, file);
  Pages doubtful;
  filler.finish([&](PageNumber page, Presence presence) {
    if (presence == v1::CorePage::MISSING) return true;
    if (holes_tell) return file.is_hole(page);
    if (presence == v1::CorePage::PRESENT || file.read(page) != PageBytes{}) return false;
    doubtful += Pages{1};
    return true;
  });
  filler.announce();
  if (doubtful == Pages{}) return;
  fmt::print(stderr,
             "far: {} of them had only just been fetched. If the program had since cleared those, "
             "they show their earlier bytes: this copy of the core no longer tells\n",
             size_text(to_bytes(doubtful).count));
}

v1::CoreStatus find_running(const DaemonClient& daemon, const StoppedProcess& process, int pid) {
  const v1::CoreList list = daemon.call(&Api::ListCores);
  for (const v1::CoreStatus& core : list.cores()) {
    const std::optional<PageBytes> page = process.read(mark_page_of(core));
    if (core.running() && page && id_of(mark_in(*page)) == core.id()) return core;
  }
  throw Error("process {} is in no job of yours at this fard; far status lists them", pid);
}

void complete_snapshot(const DaemonClient& daemon, const ControlOptions& options) {
  const int pid = parse_number<int>(options.core.substr(kPidPrefix.size())).value_or(0);
  if (pid <= 0) {
    throw Error("\"{}\" names no process; write it like pid:1234", options.core);
  }
  if (options.core_file.empty()) throw Error("name the file that gdb's gcore wrote");
  const StoppedProcess process(pid);
  const v1::CoreStatus core = find_running(daemon, process, pid);
  const CoreFile file = open_file_of(core, options.core_file);
  CoreFiller filler(daemon, core, file);
  const auto copy_if_present = [&](PageNumber page) {
    const std::optional<PageBytes> content = process.read(page);
    if (content) filler.fill(page, *content);
    return content.has_value();
  };
  // gdb gives up on a mapping at its first far page, so the file lacks local ones too.
  for (const CoreLayout::Segment& segment : file.layout().segments()) {
    for (PageNumber page = segment.pages.first; page < segment.pages.end; ++page) {
      copy_if_present(page);
    }
  }
  filler.finish([&](PageNumber page, Presence) { return !copy_if_present(page); });
  process.require_stopped();
  filler.announce();
}

void list_kept(const DaemonClient& daemon) {
  Table table({{"ID"}, {"JOB"}, {"PID", kRight}, {"FAR", kRight}, {"LEFT", kRight}, {"COMMAND"}});
  const v1::CoreList list = daemon.call(&Api::ListCores);
  for (const v1::CoreStatus& core : list.cores()) {
    if (core.running()) continue;
    table.add({core.id(), core.job(), std::to_string(core.pid()), size_text(core.remote_bytes()),
               fmt::format("{} s", core.seconds_left()), core.command()});
  }
  table.print();
}

}  // namespace

int core(const ControlOptions& options) {
  const DaemonClient daemon(options.socket_or_default());
  if (options.core.empty()) {
    list_kept(daemon);
  } else if (options.core.starts_with(kPidPrefix)) {
    complete_snapshot(daemon, options);
  } else {
    complete_dump(daemon, options);
  }
  return 0;
}

}  // namespace far::cli
