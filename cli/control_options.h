#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/flags.h"
#include "base/safeguards.h"
#include "proto/shim_messages.h"

namespace far::cli {

struct CertsOptions {
  std::string folder;
  std::vector<std::string> hosts;
  std::vector<std::string> nodes;
  int days = 3650;
  bool renew = false;

  void declare(Flags& flags);
};

struct ShareOptions {
  /// The subcommands' own, to ask which was chosen.
  const Flags* flags = nullptr;
  std::string name;
  std::string file;
  std::vector<std::string> hosts;
  std::vector<std::string> users;
  bool pods = false;
};

struct AutomaticBudget {};

/// The flags of the commands that run no program.
struct ControlOptions {
  /// Empty where neither the flag nor the variable is given.
  std::string socket;
  bool json = false;
  std::string job;
  /// A Percentage is of the job's heap.
  std::optional<std::variant<AutomaticBudget, Bytes, Percentage>> local;
  Percentage max_stall;
  std::string core;
  std::string core_file;
  /// With 0, the file may be anyone's.
  int core_owner = 0;
  std::string node;
  bool undo = false;
  std::vector<std::string> memnodes;
  std::vector<std::string> pools;
  std::size_t replicas = kAutoReplicas;
  std::string tls;
  CertsOptions certs;
  ShareOptions share;
  int interval_ms = 1000;
  /// Zero goes on until it is stopped.
  int count = 0;

  void declare(Flags& far);
  std::string socket_or_default() const { return socket.empty() ? shim::kDefaultSocket : socket; }

 private:
  Flags& add_command(Flags& parent, const char* name, const char* description);
  void declare_share(Flags& parent);
};

}  // namespace far::cli
