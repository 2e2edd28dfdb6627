#include "cli/tune/builder.h"

#include <utility>

#include "base/error.h"
#include "cli/tune/compiler_variables.h"
#include "cli/tune/profile_file.h"
#include "cli/tune/progress.h"
#include "policies/tuning/function_choice.h"

namespace far::cli {
namespace {

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

}  // namespace

void Builder::build_plain(const Testbed& testbed) {
  tell("building with {}=off, which makes far-cc plain Clang", kCompilerSwitch);
  build(testbed, State::plain, "");
}

void Builder::build_compiled(const Testbed& testbed, const tuning::Profile& profile) {
  if (const std::string_view reason = why_no_choice(profile); !reason.empty()) {
    tell("building with far-cc on every function, since {}", reason);
    return build(testbed, State::compiled, "");
  }
  profile_file_.write(profile_text(profile));
  tell("building with far-cc and the profile {}", profile_path().string());
  build(testbed, State::compiled, profile_path());
}

void Builder::build(const Testbed& testbed, State wanted, const std::string& profile) {
  const std::filesystem::path stamp = std::filesystem::absolute(testbed.scratch("compiled"));
  std::filesystem::remove(stamp);
  const State before = std::exchange(state_, State::unfinished);
  // ccache does not know that these variables change the output, and would reuse the last build's.
  const Testbed::Variables variables{{kCompilerSwitch, wanted == State::plain ? "off" : "on"},
                                     {kCompilerProfile, profile},
                                     {kCompilerStamp, stamp},
                                     {"CCACHE_DISABLE", "1"}};
  try {
    testbed.run_shell("the build command", command_, variables);
  } catch (const CommandFailed& failure) {
    // It must not pass for a failure of the program.
    throw Error("{}", failure.what());
  }
  if (!std::filesystem::exists(stamp)) {
    state_ = before;
    throw Error(
        "the build command compiled nothing with far-cc or far-c++; it must use them, and compile "
        "again though no file has changed, as in --rebuild 'make -B CC=far-cc CXX=far-c++'");
  }
  state_ = wanted;
  used_profile_ = profile;
}

std::string Builder::recipe() const {
  std::string setting;
  if (state_ == State::plain) setting = fmt::format("{}=off ", kCompilerSwitch);
  if (!used_profile_.empty()) {
    setting = fmt::format("{}={} ", kCompilerProfile, shell_word(used_profile_));
  }
  return fmt::format("{}CCACHE_DISABLE=1 sh -c {}", setting, shell_word(command_));
}

std::string Builder::describe_state() const {
  if (state_ == State::unknown) return "far-cc has built nothing";
  if (state_ == State::unfinished) {
    return "the last build did not finish, so the program may be missing or a mix of two builds; "
           "build all of it again";
  }
  return fmt::format("the {} build is in place, made by: {}",
                     state_ == State::plain ? "plain" : "compiled", recipe());
}

}  // namespace far::cli
