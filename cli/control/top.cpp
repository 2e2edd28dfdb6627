#include <csignal>
#include <map>
#include <thread>

#include "base/service.h"
#include "cli/control/commands.h"
#include "cli/control/daemon_search.h"
#include "cli/control/table.h"
#include "cli/control/terminal.h"
#include "cli/process.h"

namespace far::cli {
namespace {

using Lines = std::vector<std::string>;

struct Sample {
  Instant taken = Clock::now();
  v1::HostStatus host;
};

/// For each second. The times are summed over threads, so they may be above one.
struct Rates {
  double misses = 0;
  double fetched = 0;
  double written = 0;
  double stall = 0;
  double runahead_pages = 0;
  double runahead_time = 0;
};

Rates rates_between(const v1::Counters& before, const v1::Counters& after, double seconds) {
  // A restart of fard can set a counter back a little.
  const auto rate = [&](auto counter) {
    const auto earlier = static_cast<double>((before.*counter)());
    return std::max(static_cast<double>((after.*counter)()) - earlier, 0.0) / seconds;
  };
  return {rate(&v1::Counters::remote_faults),  rate(&v1::Counters::fetched_bytes),
          rate(&v1::Counters::written_bytes),  rate(&v1::Counters::stall_seconds),
          rate(&v1::Counters::runahead_pages), rate(&v1::Counters::runahead_seconds)};
}

Lines with_rates(Lines cells, const Rates& rates) {
  cells.insert(
      cells.end(),
      {fmt::format("{:.0f}", rates.misses), size_text(static_cast<std::uint64_t>(rates.fetched)),
       size_text(static_cast<std::uint64_t>(rates.written)),
       fmt::format("{:.0f}%", rates.stall * 100), fmt::format("{:.0f}", rates.runahead_pages),
       fmt::format("{:.0f}%", rates.runahead_time * 100)});
  return cells;
}

void add_job(Table& table, const v1::JobStatus& before, const v1::JobStatus& job, double seconds) {
  table.add(with_rates({title_of(job), size_text(job.local_bytes()),
                        job.recalled() ? "recalled" : size_text(job.local_budget_bytes()),
                        size_text(job.remote_bytes())},
                       rates_between(before.counters(), job.counters(), seconds)));
  for (int number = 0; number < job.sections_size(); ++number) {
    const v1::SectionStatus& section = job.sections(number);
    const v1::Counters& earlier = number < before.sections_size()
                                      ? before.sections(number).counters()
                                      : v1::Counters::default_instance();
    table.add(
        with_rates({"  " + section.name(), size_text(section.local_bytes()),
                    section.size_bytes() == 0 ? "shared" : size_text(section.size_bytes()), ""},
                   rates_between(earlier, section.counters(), seconds)));
  }
}

std::string headline(const v1::HostStatus& host) {
  std::uint64_t local = 0;
  std::uint64_t remote = 0;
  for (const v1::JobStatus& job : host.jobs()) {
    local += job.local_bytes();
    remote += job.remote_bytes();
  }
  const auto up =
      std::ranges::count(host.nodes(), v1::MemoryNodeStatus::UP, &v1::MemoryNodeStatus::health);
  return fmt::format("jobs: {}   local: {}   remote: {}   nodes up: {} of {}", host.jobs_size(),
                     size_text(local), size_text(remote), up, host.nodes_size());
}

/// A narrow screen lacks those of runahead.
std::vector<Table::Column> columns_within(std::size_t width) {
  constexpr std::size_t kForFigures = 68;
  constexpr std::size_t kForRunahead = 17;
  constexpr std::size_t kNarrowestName = 12;
  std::size_t for_name = std::max(width, kForFigures + kNarrowestName) - kForFigures;
  std::vector<const char*> titles{"LOCAL", "BUDGET", "REMOTE", "MISS/s", "IN/s", "OUT/s", "STALL"};
  if (for_name >= kNarrowestName + kForRunahead) {
    titles.insert(titles.end(), {"AHEAD/s", "AHEAD%"});
    for_name -= kForRunahead;
  }
  std::vector<Table::Column> columns{{.title = "JOB/SECTION", .widest = for_name}};
  for (const char* title : titles) columns.push_back({title, kRight});
  return columns;
}

/// The jobs that stall most come first.
Lines render(const Sample& earlier, const Sample& latest, std::size_t width) {
  const double seconds = std::chrono::duration<double>(latest.taken - earlier.taken).count();
  // A job that is new counts from zero.
  std::map<std::string, v1::JobStatus> before;
  for (const v1::JobStatus& job : earlier.host.jobs()) before[job.id()] = job;
  std::multimap<double, const v1::JobStatus*, std::greater<>> by_stall;
  for (const v1::JobStatus& job : latest.host.jobs()) {
    by_stall.emplace(rates_between(before[job.id()].counters(), job.counters(), seconds).stall,
                     &job);
  }

  Table table(columns_within(width));
  for (const auto& [stall, job] : by_stall) add_job(table, before[job->id()], *job, seconds);
  Lines lines = table.lines();
  lines.insert(lines.begin(), {headline(latest.host), degradation_of(latest.host)});
  return lines;
}

/// The last two samples. It rides out a restart of fard.
class View {
 public:
  explicit View(const ControlOptions& options) : options_(options) {
    latest_.host = status_of_all(options_);
    earlier_ = {latest_.taken - std::chrono::seconds(1), latest_.host};
  }

  void update() {
    try {
      earlier_ = std::exchange(latest_, Sample{.host = status_of_all(options_)});
      problem_.clear();
    } catch (const Unreachable& error) {
      problem_ = shown(error.what());
    }
  }

  Lines lines(std::size_t width) const {
    return problem_.empty() ? render(earlier_, latest_, width) : Lines{problem_};
  }

 private:
  const ControlOptions& options_;
  Sample earlier_;
  Sample latest_;
  std::string problem_;
};

void draw(const View& view) {
  const FullScreen::Size size = FullScreen::size();
  Lines lines = view.lines(size.columns);
  if (lines.size() > size.rows) {
    lines[size.rows - 1] = fmt::format("and {} more lines", lines.size() - size.rows + 1);
  }
  for (std::string& line : lines) line = shown(line, size.columns);
  FullScreen::draw(lines);
}

/// Returns false if the user has had enough.
bool show_until(Instant deadline, const View& view, const FullScreen& screen,
                const Signals& signals) {
  for (;;) {
    draw(view);
    const int ready = process::wait_readable({signals.fd().get(), screen.keyboard()},
                                             std::max(deadline - Clock::now(), Duration{}));
    if (ready < 0) return true;
    if (ready == signals.fd().get() ? signals.wait() != SIGWINCH : screen.asks_to_quit()) {
      return false;
    }
  }
}

void run_on_terminal(const ControlOptions& options, Duration interval) {
  const Signals signals{SIGINT, SIGTERM, SIGHUP, SIGWINCH};
  View view(options);
  const FullScreen screen;
  while (show_until(Clock::now() + interval, view, screen, signals)) view.update();
}

void run_in_batch(const ControlOptions& options, Duration interval) {
  View view(options);
  for (std::int64_t done = 0; options.count == 0 || done < options.count; ++done) {
    std::this_thread::sleep_for(interval);
    view.update();
    for (const std::string& line : view.lines(SIZE_MAX)) fmt::print("{}\n", line);
    fmt::print("\n");
    require(Status::of_call(std::fflush(stdout)), "write the output");
  }
}

}  // namespace

int top(const ControlOptions& options) {
  const Duration interval = std::chrono::milliseconds(options.interval_ms);
  const bool live = ::isatty(STDOUT_FILENO) == 1 && options.count == 0;
  live ? run_on_terminal(options, interval) : run_in_batch(options, interval);
  return 0;
}

}  // namespace far::cli
