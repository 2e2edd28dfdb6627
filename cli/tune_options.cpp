#include "cli/tune_options.h"

namespace far::cli {

void TuneOptions::declare(Flags& far) {
  constexpr int kMostWins = 25;
  const auto command = [&](const char* name, const char* description, const char* output_help,
                           const char* report_help) -> Flags& {
    Flags& flags = far.subcommand(name, description);
    flags.size(kLocalFlag, run.local);
    flags.text({.name = "--output", .value = "FILE", .help = output_help, .required = true},
               output);
    flags.text({"--report", "FILE", report_help}, report);
    flags.size(kMinHeapFlag, run.min_heap);
    flags.choice(kRunaheadFlag, run.runahead, {"auto", "off"});
    run.declare_daemons(flags);
    flags.trailing_command(run.command);
    return flags;
  };
  command("profile", "Run a command once, and save how it uses each of its objects",
          "Write the profile here, as JSON", "Write an HTML report here");

  Flags& tune = command("tune", "Run a command many times, and write the config that suits it",
                        "Write the config here",
                        "Write the HTML report here (default: the output, with .html added)");
  tune.text({"--profile", "FILE", "Plan from what far profile saved"}, profile);
  tune.text({"--rebuild", "COMMAND",
             "Build with this shell command, with far-cc off and on, and keep the faster build"},
            rebuild);
  tune.integer({"--rounds", "", "How many changes to try at most"}, rounds, 1, rounds);
  tune.integer({"--wins", "", "How many timed turns a change must win"}, wins, 1, kMostWins);
}

}  // namespace far::cli
