#include "cli/tune/profiler.h"

#include "base/text.h"
#include "cli/installation.h"
#include "cli/job_connection.h"
#include "cli/nested_run.h"
#include "cli/tune/context_file.h"
#include "cli/tune/link_probe.h"
#include "cli/tune/miss_ranking.h"
#include "cli/tune/progress.h"
#include "cli/tune/recorder.h"

namespace far::cli {
namespace {

/// Carries fard's trace to a recorder, and the recorder's probes back.
class TraceReader {
 public:
  explicit TraceReader(const JobConnection& job)
      : job_(job), latest_(job.ask_trace({})), recorder_(latest_->nanoseconds) {}

  void catch_up() {
    read();
    shim::AskTrace ask;
    for (const ProcessPage page : recorder_.probes(now())) {
      ask.probes.at(ask.probe_count++) = {page.process, page.page};
    }
    if (ask.probe_count > 0) read(ask);
  }

  std::int64_t now() const { return latest_->nanoseconds; }
  std::uint64_t lost() const { return latest_->lost; }
  Recorder& recorder() { return recorder_; }
  const MissRanking& ranking() const { return ranking_; }

 private:
  void read(shim::AskTrace ask = {}) {
    do {
      latest_ = job_.ask_trace(std::exchange(ask, {}));
      const std::size_t count = std::min(latest_->count, latest_->events.size());
      for (std::size_t at = 0; at < count; ++at) {
        recorder_.add(latest_->events[at]);
        ranking_.add(latest_->events[at]);
      }
    } while (latest_->count == latest_->events.size());
  }

  const JobConnection& job_;
  std::unique_ptr<shim::Trace> latest_;
  Recorder recorder_;
  MissRanking ranking_;
};

void record(const Testbed& testbed, const RunOptions& options, tuning::Profile& profile) {
  const auto hello = std::make_unique<shim::Hello>(testbed.hello());
  hello->local = *options.local;
  hello->job.assign("profile-" + random_name().substr(0, 16));
  hello->command.assign(std::filesystem::path(options.command.front()).filename().string());
  const JobConnection job(testbed.socket(), *hello);
  std::filesystem::remove(testbed.scratch("contexts"));
  const ContextFile contexts(testbed.scratch("contexts"));

  TraceReader trace(job);
  Testbed::Run run = plain_run(options);
  run.flags.insert(run.flags.end(), {"--name", std::string(hello->job.view())});
  run.variables["FAR_CONTEXT_TABLE"] = testbed.scratch("contexts");
  run.attend = [&] { trace.catch_up(); };
  testbed.time(run);

  if (trace.lost() > 0) {
    log::warning("the profile lacks {} events, which came faster than they could be read",
                 trace.lost());
  }
  trace.recorder().finish(
      trace.now(), [&](std::size_t index) { return contexts.describe(index); }, profile);
  profile.functions = trace.ranking().functions();
  if (trace.recorder().has_paged()) return;
  if (profile.objects.empty()) {
    throw Error(
        "{} never used far memory: a heap under --min-heap stays local, as do Go's heap and "
        "that of a static or setuid program",
        options.command.front());
  }
  throw never_paged(options);
}

tuning::LinkCosts measure_link(const Testbed& testbed) {
  testbed.time({.command = {daemon_path("far-tune"), std::string(link_probe::kArgument)},
                .flags = {"--min-heap", "0"},
                .config = link_probe::config(),
                .keeps_output = true});
  return link_probe::parse(testbed.output());
}

}  // namespace

Error never_paged(const RunOptions& options) {
  return Error(
      "{} never waited for a far page with {} local, so there is nothing to tune; give it a larger "
      "input or a smaller --local",
      options.command.front(), format_size(*options.local));
}

Testbed::Run plain_run(const RunOptions& options) {
  Testbed::Run run{.command = options.command,
                   .flags = {"--local", std::to_string(options.local->count)}};
  if (options.min_heap) {
    run.flags.insert(run.flags.end(), {"--min-heap", std::to_string(options.min_heap->count)});
  }
  if (!options.runahead.empty()) run.flags.push_back("--runahead=" + options.runahead);
  nested_run::add_encryption(run.flags, options.encryption);
  return run;
}

tuning::Profile take_profile(const Testbed& testbed, const RunOptions& options,
                             const std::optional<tuning::LinkCosts>& link) {
  tuning::Profile profile{.command = options.command,
                          .budget = Pages{options.local->count / kPageSize}};
  tell("profiling {} with {} local", options.command.front(), format_size(*options.local));
  record(testbed, options, profile);

  profile.link = link ? *link : measure_link(testbed);
  tell("it ran for {:.2f} s; a miss costs {:.0f} µs for 4 KiB, and {:.0f} µs for 2 MiB",
       profile.seconds, profile.link.miss.front() * 1e6, profile.link.miss.back() * 1e6);
  if (profile.functions.empty()) {
    tell("no miss was traced to a function; that takes runahead, which far doctor checks");
  }
  return profile;
}

}  // namespace far::cli
