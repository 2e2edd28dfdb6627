#include "base/flags.h"
#include "base/log.h"
#include "cli/run.h"

int main(int argc, char** argv) {
  far::Flags flags("far", "Runs unmodified programs with part of their memory on other machines.");
  far::cli::RunOptions run_options;
  far::Flags& run = flags.subcommand("run", "Run a command in far memory");
  run_options.declare(run);
  flags.parse(argc, argv);

  far::log::start("far", far::log::Level::info);
  try {
    if (run.was_chosen()) return far::cli::run(run_options);
  } catch (const std::exception& error) {
    far::log::error("{}", error.what());
  }
  return far::cli::kOwnFailureStatus;
}
