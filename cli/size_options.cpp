#include "cli/size_options.h"

#include "base/error.h"

namespace far::cli {

void SizeOptions::declare(Flags& far) {
  constexpr int kSecondUs = 1'000'000;
  constexpr int kWeekSeconds = 7 * 24 * 60 * 60;
  Flags& flags = far.subcommand("size", "Find how much local memory a command or a job needs");
  flags.text(
      {"JOB", "(name or id)", "A running job, as far status shows it, in place of a command"}, job);
  flags.percentage({"--slowdown", "", "Name the least budget within this much (default 10)"},
                   slowdown, percent(10'000));
  flags.integer({"--round-trip", "MICROSECONDS",
                 "Predict for such a link, instead of measuring the nodes at hand"},
                round_trip_us, 0, kSecondUs);
  flags.integer({"--seconds", "", "How long to watch a running job (default 30)"}, seconds, 1,
                kWeekSeconds);
  flags.text({"--json", "FILE", "Write the figures here too"}, json);
  flags.size(kMinHeapFlag, run.min_heap);
  flags.text({"--user", "NAME", "Run the command as this user", "FAR_USER"}, run.user);
  run.declare_daemons(flags);
  flags.trailing_command(run.command, false);
  flags.finally([this] {
    if (job.empty() == run.command.empty()) throw Error("name a job, or put a command after --");
    if (job.empty() && seconds > 0)
      throw Error("--seconds is for a job; a command runs to its end");
    run.check();
  });
}

}  // namespace far::cli
