#include "cli/tune/rebuild.h"

#include <algorithm>

#include "cli/tune/profiler.h"
#include "cli/tune/progress.h"

namespace far::cli {
namespace {

/// Whether the contexts that the plan matches are still there.
bool plan_fits(const tuning::Plan& plan, const tuning::Profile& profile) {
  const auto is_there = [&](std::uint64_t context) {
    return std::ranges::count(profile.objects, context, &tuning::Object::context) > 0;
  };
  return std::ranges::all_of(plan.config.sections, [&](const SectionConfig& section) {
    return !section.match || std::ranges::all_of(section.match->contexts, is_there);
  });
}

Tuned revert(const TuneOptions& options, const Testbed& testbed, Builder& builder,
             const Tuned& plain) {
  builder.build_plain(testbed);
  if (plain.verdict.plan.is_default()) return plain;
  // A build need not be reproducible, and a context depends on where the code lies.
  tuning::Profile profile = take_profile(testbed, options.run, plain.profile.link);
  if (plan_fits(plain.verdict.plan, profile)) return plain;
  tell("this build's contexts differ from the first plain build's, so it is tuned anew");
  return run_rounds(options, testbed, std::move(profile));
}

KeptBuild with_notes(Tuned tuned, const std::string& reason, const Builder& builder) {
  return {std::move(tuned), {reason, "To repeat the build: " + builder.recipe()}};
}

}  // namespace

// Each build is timed with its own best config, lest a config's gain hide a compiler's loss.
KeptBuild try_compiled_build(const TuneOptions& options, const Testbed& testbed, Builder& builder,
                             const Tuned& plain) {
  const double plain_seconds = time_again(options, testbed, plain);
  tell("the plain build takes {:.2f} s", plain_seconds);
  builder.build_compiled(testbed, plain.profile);

  std::string reason;
  try {
    // It may fetch nothing at all, if it only overwrites what is far.
    Tuned compiled =
        run_rounds(options, testbed, take_profile(testbed, options.run, plain.profile.link), false);
    const double seconds = time_again(options, testbed, compiled);
    if (seconds < plain_seconds * tuning::kWinning) {
      reason = fmt::format(
          "Kept the compiled build. It takes {:.2f} s, against {:.2f} s plain: {:.2f} times as "
          "fast.",
          seconds, plain_seconds, plain_seconds / seconds);
      return with_notes(std::move(compiled), reason, builder);
    }
    reason = fmt::format("Kept the plain build. It takes {:.2f} s, against {:.2f} s compiled.",
                         plain_seconds, seconds);
  } catch (const CommandFailed& failure) {
    log::warning("with the compiled build, {}", failure.what());
    reason = "Kept the plain build, since the compiled one failed when it ran.";
  }
  Tuned reverted = revert(options, testbed, builder, plain);
  return with_notes(std::move(reverted), reason, builder);
}

}  // namespace far::cli
