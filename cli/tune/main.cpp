#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/tune/files.h"
#include "cli/tune/html_report.h"
#include "cli/tune/link_probe.h"
#include "cli/tune/profile_file.h"
#include "cli/tune/profiler.h"
#include "cli/tune/progress.h"
#include "cli/tune_options.h"
#include "policies/tuning/config_text.h"

namespace far::cli {
namespace {

using tuning::Profile;

constexpr std::size_t kObjectsListed = 20;
constexpr std::size_t kFunctionsListed = 10;

/// What can be checked before anything runs. Throws Error.
struct Preparation {
  Preparation(TuneOptions& options, bool always_reports) : output(options.output) {
    if (!options.profile.empty()) {
      profile = load_profile(options.profile);
      if (!options.run.local) options.run.local = to_bytes(profile->budget);
      profile->budget = Pages{options.run.local->count / kPageSize};
    }
    if (!options.run.local) throw Error("--local (or FAR_LOCAL) is required; write one like 512M");
    options.run.check();
    if (!options.report.empty()) {
      report.emplace(options.report);
    } else if (always_reports && !output.is_stream()) {
      report.emplace(options.output + ".html");
    }
    if (report && report->path() == output.path())
      throw Error("--report and --output are one file");
    if (profile && std::filesystem::weakly_canonical(options.profile) == output.path()) {
      throw Error("--profile and --output are one file");
    }
    if (profile && report && std::filesystem::weakly_canonical(options.profile) == report->path()) {
      throw Error("--profile and --report are one file");
    }
  }

  /// The output is written by now, and stands whatever goes wrong here.
  void write_report(const Profile& taken, const tuning::Verdict* verdict) const {
    if (!report) return;
    try {
      report->write(html_report(taken, verdict));
      tell("wrote {}", report->path().string());
    } catch (const Error& error) {
      log::warning("there is no report: {}", error.what());
    }
  }

  OutputFile output;
  std::optional<OutputFile> report;
  std::optional<Profile> profile;
};

void list_objects(const Profile& profile, std::FILE* stream) {
  fmt::print(stream, "{:<16}  {:>10}  {:>9}  {:>8}  {:>7}  {:<10}  {}\n", "CONTEXT", "SIZE",
             "MISSES", "STALL", "WRITTEN", "PATTERN", "ALLOCATED BY");
  for (std::size_t at = 0; at < std::min(profile.objects.size(), kObjectsListed); ++at) {
    const tuning::Object& object = profile.objects[at];
    fmt::print(stream, "{:<16}  {:>10}  {:>9.0f}  {:>6.2f} s  {:>6.0f}%  {:<10}  {}\n",
               object.has_context() ? fmt::format("{:016x}", object.context) : "",
               tuning::format_pages(object.size), object.misses, object.stall, object.written * 100,
               name_of(profile.pattern(at)), printable(object.label()));
  }
  const char* gap = "\n";
  for (const std::string& finding : describe_rows(profile)) {
    fmt::print(stream, "{}{}\n", std::exchange(gap, ""), printable(finding));
  }
}

void list_functions(const Profile& profile, std::FILE* stream) {
  constexpr std::string_view kRow = "{:>9}  {:>5}  {:<24}  {}\n";
  if (profile.functions.empty()) return;
  fmt::print(stream, "\n");
  fmt::print(stream, kRow, "MISSES", "SHARE", "MODULE", "FUNCTION");
  for (std::size_t at = 0; at < std::min(profile.functions.size(), kFunctionsListed); ++at) {
    const auto& [place, misses, share, symbols] = profile.functions[at];
    fmt::print(stream, kRow, std::llround(misses), fmt::format("{:.0f}%", share * 100),
               printable(place.module), printable(place.label()));
  }
}

void profile(const TuneOptions& options, const Preparation& prepared) {
  const Profile taken = take_profile(Testbed(options.run), options.run);
  prepared.output.write(profile_text(taken));
  prepared.write_report(taken, nullptr);
  std::FILE* stream = prepared.output.is_stream() ? stderr : stdout;
  list_objects(taken, stream);
  list_functions(taken, stream);
}

tuning::Verdict verify(const TuneOptions& options, const Testbed& testbed, const Profile& profile) {
  const auto time = [&](const tuning::Plan& plan, double limit) -> double {
    Testbed::Run run = plain_run(options.run);
    run.limit_seconds = limit;
    if (!plan.is_default()) run.config = config_text(profile, plan);
    try {
      const double seconds = testbed.time(run);
      if (plan.is_default() && !testbed.has_paged()) throw never_paged(options.run);
      return seconds;
    } catch (const CommandFailed& failure) {
      // Only a change that is on trial has a limit.
      if (std::isinf(limit)) throw;
      log::warning("with this change, {}", failure.what());
      return INFINITY;
    }
  };
  int number = 0;
  const auto on_round = [&](const tuning::Round& round) {
    tell("round {}, {}: {}; {}", ++number, round.change, describe_times(round),
         round.kept ? "kept" : "dropped");
  };
  tell("timing the default, and then each change against the best so far");
  return try_plans(profile, {time, on_round, options.rounds, options.wins});
}

void tune(const TuneOptions& options, const Preparation& prepared) {
  const Testbed testbed(options.run);
  const Profile profile = prepared.profile ? *prepared.profile : take_profile(testbed, options.run);
  list_objects(profile, stderr);
  list_functions(profile, stderr);
  const tuning::Verdict verdict = verify(options, testbed, profile);

  const std::string outcome = describe_outcome(verdict);
  prepared.output.write(
      tuning::comment("Written by far tune for: " + command_line(options.run.command)) +
      tuning::comment(outcome) + config_text(profile, verdict.plan));
  tell("{}", outcome);
  tell("wrote {}", options.output);
  prepared.write_report(profile, &verdict);
}

/// A command's last words take several lines.
void complain(const std::string& text) {
  std::istringstream lines(text);
  const char* start = "far: ";
  for (std::string line; std::getline(lines, line); start = "  ") {
    fmt::print(stderr, "{}{}\n", start, printable(line));
  }
}

}  // namespace
}  // namespace far::cli

int main(int argc, char** argv) {
  using namespace far::cli;
  far::log::start("far", far::log::Level::info);
  if (argc == 2 && argv[1] == link_probe::kArgument) return link_probe::run();

  far::Flags flags("far", "The commands of far that tune a program.");
  TuneOptions options;
  options.declare(flags);
  flags.parse(argc, argv);
  const bool tunes = flags.chosen_subcommand() == "tune";

  std::optional<Preparation> prepared;
  try {
    far::process::reserve_standard_streams();
    prepared.emplace(options, tunes);
    (tunes ? tune : profile)(options, *prepared);
    return 0;
  } catch (const std::exception& error) {
    complain(error.what());
    if (!prepared) return far::kUsageStatus;
    complain(options.output + " was not written");
    return EXIT_FAILURE;
  }
}
