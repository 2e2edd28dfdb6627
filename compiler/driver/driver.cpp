#include "compiler/driver/driver.h"

#include "base/error.h"
#include "base/files.h"
#include "cli/process.h"
#include "cli/tune/compiler_variables.h"
#include "cli/tune/profile_file.h"
#include "compiler/driver/own_flags.h"
#include "policies/tuning/function_choice.h"

namespace far::driver {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_switched_on() {
  const std::string value = variable(cli::kCompilerSwitch);
  if (value.empty() || value == "on" || value == "off") return value != "off";
  throw Error(R"({} is "{}"; it must be "on" or "off")", cli::kCompilerSwitch, value);
}

std::string plugin_path() {
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path plugin = prefix / "lib" / "far" / "far-cc.so";
  if (fs::exists(plugin)) return plugin;
  throw Error("{} is missing; run scripts/build far-cc, and keep bin/ and lib/ together",
              plugin.string());
}

/// By a variable, since Clang parses -mllvm options before it loads a pass plugin.
void tell_plugin_of_functions(const std::string& path) {
  const tuning::Profile profile = cli::load_profile(path);
  if (const std::string_view reason = why_no_choice(profile); !reason.empty()) {
    throw Error("the profile {} names no function: {}", path, reason);
  }
  std::string lines;
  for (const std::string& symbol : chosen_symbols(profile)) lines += symbol + '\n';
  if (!lines.empty()) lines.pop_back();
  require(Status::of_call(::setenv("FAR_CC_FUNCTIONS", lines.c_str(), 1)), "set FAR_CC_FUNCTIONS");
}

}  // namespace

void become_clang(const std::string& clang, Arguments arguments) {
  const OwnFlags flags = take_own_flags(arguments);
  if (is_switched_on() && !names_inner_tool(arguments)) {
    const std::string profile = flags.profile.value_or(variable(cli::kCompilerProfile));
    if (!profile.empty()) tell_plugin_of_functions(profile);
    if (flags.reports) add_remarks(arguments, "far-cc");
    add_quietly(arguments, 0, {"-fpass-plugin=" + plugin_path()});
  }
  const std::string stamp = variable(cli::kCompilerStamp);
  if (!stamp.empty() && names_source(arguments)) open_fd(stamp, O_WRONLY | O_CREAT, "create");

  arguments.insert(arguments.begin(), clang);
  const Status failure = process::execute(arguments);
  throw Error("cannot run {}: {}{}", clang, describe(failure),
              failure.code == ENOENT ? "; install clang-19" : "");
}

}  // namespace far::driver
