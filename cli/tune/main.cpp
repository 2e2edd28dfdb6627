#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "cli/files.h"
#include "cli/tune/html_report.h"
#include "cli/tune/link_probe.h"
#include "cli/tune/listing.h"
#include "cli/tune/profile_file.h"
#include "cli/tune/profiler.h"
#include "cli/tune/progress.h"
#include "cli/tune/rebuild.h"
#include "cli/tune_options.h"
#include "policies/tuning/config_text.h"

namespace far::cli {
namespace {

using tuning::Profile;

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
    if (options.rebuild.empty()) return;
    if (output.is_stream()) {
      throw Error("--rebuild saves a profile beside --output, so that must be a file");
    }
    builder.emplace(options.rebuild, OutputFile(options.output + ".profile.json"));
    if (report && report->path() == builder->profile_path()) {
      throw Error("--report names the file in which --rebuild saves its profile");
    }
  }

  /// The output is written by now, and stands whatever goes wrong here.
  void write_report(const Profile& taken, const tuning::Verdict* verdict,
                    const std::vector<std::string>& build_notes = {}) const {
    if (!report) return;
    try {
      report->write(html_report(taken, verdict, build_notes));
      tell("wrote {}", report->path().string());
    } catch (const Error& error) {
      log::warning("there is no report: {}", error.what());
    }
  }

  OutputFile output;
  std::optional<OutputFile> report;
  std::optional<Profile> profile;
  std::optional<Builder> builder;
};

void profile(const TuneOptions& options, const Preparation& prepared) {
  const Profile taken = take_profile(Testbed(options.run), options.run);
  prepared.output.write(profile_text(taken));
  prepared.write_report(taken, nullptr);
  list_profile(taken, prepared.output.is_stream() ? stderr : stdout);
}

void write_config(const TuneOptions& options, const Preparation& prepared, const Tuned& tuned,
                  const std::vector<std::string>& build_notes = {}) {
  std::vector<std::string> notes = build_notes;
  notes.push_back(describe_outcome(tuned.verdict));
  std::string text =
      tuning::comment("Written by far tune for: " + command_line(options.run.command));
  for (const std::string& note : notes) text += tuning::comment(note);
  prepared.output.write(text + config_text(tuned.profile, tuned.verdict.plan));
  for (const std::string& note : notes) tell("{}", note);
  tell("wrote {}", options.output);
  prepared.write_report(tuned.profile, &tuned.verdict, build_notes);
}

void tune(const TuneOptions& options, Preparation& prepared) {
  const Testbed testbed(options.run);
  if (prepared.builder) prepared.builder->build_plain(testbed);
  const Tuned tuned = run_rounds(
      options, testbed, prepared.profile ? *prepared.profile : take_profile(testbed, options.run));
  if (!prepared.builder) return write_config(options, prepared, tuned);
  const KeptBuild kept = try_compiled_build(options, testbed, *prepared.builder, tuned);
  write_config(options, prepared, kept.tuned, kept.notes);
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
    if (tunes) {
      tune(options, *prepared);
    } else {
      profile(options, *prepared);
    }
    return 0;
  } catch (const std::exception& error) {
    complain(error.what());
    if (!prepared) return far::kUsageStatus;
    complain(options.output + " was not written");
    if (prepared->builder) complain(prepared->builder->describe_state());
    return EXIT_FAILURE;
  }
}
