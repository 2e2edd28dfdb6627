#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <memory>

#include "cli/private_daemons.h"
#include "cli/private_directory.h"
#include "proto/shim_messages.h"

namespace far::cli {

/// The run ended badly; its text has the end of what the command said.
class CommandFailed : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs commands under `far run`, one after another, on one fard, and times them.
class Testbed {
 public:
  using Variables = std::map<std::string, std::string>;

  struct Run {
    std::vector<std::string> command;
    std::vector<std::string> flags;
    /// The config's text.
    std::string config;
    Variables variables;
    bool keeps_output = false;
    double limit_seconds = INFINITY;
    /// Called every few milliseconds while the command runs.
    std::function<void()> attend;
  };

  /// Finds the host's fard, or starts a private one, as `far run` would. Throws Error.
  explicit Testbed(const RunOptions& options);

  /// Returns the seconds that it took, or infinity if it was stopped at its limit. Standard input
  /// is read afresh if it is a file, and is otherwise empty. Throws CommandFailed, or Error if this
  /// process is told to end.
  double time(const Run& run) const;
  /// Runs a script outside `far run`, with no input. It throws as time() does, calling it `name`.
  void run_shell(const std::string& name, const std::string& script,
                 const Variables& variables) const;
  /// Whether the last run fetched anything.
  bool has_paged() const;
  /// Of the last run that kept it.
  std::string output() const;

  const std::string& socket() const { return socket_; }
  /// Names the nodes that its jobs bring, if any.
  const shim::Hello& hello() const { return *hello_; }
  std::filesystem::path scratch(std::string_view name) const { return directory_.state() / name; }

 private:
  double supervise(const Run& run, const std::string& name,
                   const std::function<int()>& child) const;
  void set_up_child(const Run& run, const Fd& errors) const;
  int become_far_run(const Run& run) const;
  void check_signals() const;

  std::optional<PrivateDaemons> daemons_;
  std::unique_ptr<shim::Hello> hello_ = std::make_unique<shim::Hello>();
  std::string socket_;
  PrivateDirectory directory_;
  process::SignalTrap signals_;
  off_t input_start_;
};

}  // namespace far::cli
