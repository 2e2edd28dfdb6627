#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/flags.h"
#include "base/safeguards.h"
#include "proto/shim_messages.h"

namespace far::cli {

inline const Flag kLocalFlag{"--local", "", "The most heap to keep in this machine's memory",
                             "FAR_LOCAL"};
inline const Flag kMaxStallFlag{
    "--max-stall", "", "Find the least budget with which it stalls for no more of its time",
    "FAR_MAX_STALL"};
inline const Flag kMinHeapFlag{
    "--min-heap", "", "Leave a process with a smaller heap alone (default 16 MiB)", "FAR_MIN_HEAP"};
inline const Flag kRunaheadFlag{
    "--runahead", "", "Fetch what a waiting thread will miss next (default auto)", "FAR_RUNAHEAD"};

struct RunOptions {
  std::optional<Bytes> local;
  Percentage max_stall;
  std::optional<Bytes> reserve;
  std::string config;
  std::string name;
  /// Negative leaves it to fard.
  int priority = -1;
  std::optional<Bytes> min_heap;
  /// "auto" or "off"; empty leaves it to libfar.so.
  std::string runahead;
  /// Negative leaves it to libfar.so.
  int wait_s = -1;
  std::string stats;
  bool strict = false;
  std::string user;
  std::string socket;

  // These are for a private fard.
  std::vector<std::string> memnodes;
  std::string transport = "auto";
  std::size_t replicas = kAutoReplicas;
  /// Zero leaves it to fard.
  int outage_limit_s = 0;
  std::string spill_dir;
  std::string tls;
  std::vector<std::string> pools;
  /// The host's fard is checked against it.
  Encryption encryption = Encryption::automatic;
  log::Level log_level = log::Level::warning;

  std::vector<std::string> command;

  std::string socket_or_default() const { return socket.empty() ? shim::kDefaultSocket : socket; }
  void declare(Flags& flags);
  /// The part of those that chooses a fard, or starts one.
  void declare_daemons(Flags& flags);
  /// Checks all that can be checked without a daemon, and returns the config's text. Throws Error.
  std::string check() const;
};

}  // namespace far::cli
