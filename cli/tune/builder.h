#pragma once

#include "cli/files.h"
#include "cli/tune/testbed.h"
#include "policies/tuning/profile.h"

namespace far::cli {

/// Runs the user's build command with far-cc off or on, and knows which build is in place.
/// A build throws Error if it fails, or compiles nothing with far-cc.
class Builder {
 public:
  Builder(std::string command, OutputFile profile_file)
      : command_(std::move(command)), profile_file_(std::move(profile_file)) {}

  void build_plain(const Testbed& testbed);
  /// Saves `profile` for this build, and for the user's later ones.
  void build_compiled(const Testbed& testbed, const tuning::Profile& profile);

  /// The shell command that repeats the last build.
  std::string recipe() const;
  /// What the user is left with, should tuning stop now.
  std::string describe_state() const;
  const std::filesystem::path& profile_path() const { return profile_file_.path(); }

 private:
  enum class State : std::uint8_t { unknown, unfinished, plain, compiled };

  void build(const Testbed& testbed, State wanted, const std::string& profile);

  std::string command_;
  OutputFile profile_file_;
  State state_ = State::unknown;
  /// The profile that the last build was given, if any.
  std::string used_profile_;
};

}  // namespace far::cli
