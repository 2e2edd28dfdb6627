#include "base/error.h"
#include "base/flags.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/control_options.h"
#include "cli/installation.h"
#include "cli/process.h"
#include "cli/run.h"
#include "cli/size_options.h"
#include "cli/tune_options.h"

int main(int argc, char** argv) {
  using namespace far::cli;
  far::Flags flags("far", "Runs unmodified programs with part of their memory on other machines.");
  RunOptions run_options;
  run_options.declare(flags.subcommand("run", "Run a command in far memory"));
  SizeOptions size_options;
  size_options.declare(flags);
  TuneOptions tune_options;
  tune_options.declare(flags);
  ControlOptions control_options;
  control_options.declare(flags);
  flags.parse(argc, argv);

  far::log::start("far", far::log::Level::info);
  try {
    const std::string name = flags.chosen_subcommand();
    if (name == "run") return run(run_options);
    // The other commands need gRPC or a solver, which are too slow to load for every `far run`.
    std::vector<std::string> command(argv, argv + argc);
    command.front() = daemon_path(name == "tune" || name == "profile" ? "far-tune" : "far-control");
    far::require(far::process::execute(command), "run " + command.front());
  } catch (const std::exception& error) {
    far::log::error("{}", error.what());
  }
  return kOwnFailureStatus;
}
