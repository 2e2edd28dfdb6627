#pragma once

#include "base/units.h"
#include "preload/report.h"
#include "proto/shim_messages.h"

namespace far::shim {

/// The FAR_ variables, copied at start-up, because programs overwrite their environment.
struct Settings {
  /// When loops from far-cc go by lines.
  enum class Loops : std::uint8_t { where_it_pays, always, never };

  Text<kLongestName> socket;
  Text<kLongestName> job;
  Bytes local;
  Percentage max_stall;
  std::uint32_t priority = 0;
  std::uint16_t own_replicas = 0;
  std::uint16_t own_encryption = 0;
  Bytes min_heap;
  /// How long to wait for a daemon that has gone.
  std::int64_t wait_seconds = 0;
  bool required = false;
  bool declines_runahead = false;
  Loops loops = Loops::where_it_pays;
  /// What is wrong with them, if anything.
  MessageBuffer mistake;
  /// As typed, for messages.
  Text<kLongestName> config_name;
  /// Set by `far profile`.
  Text<kLongestName> context_table;
  // These come last, since each page that is touched costs every small program a fault.
  Text<kLongestNodeList> own_nodes;
  /// Absolute, since the program may change directory.
  Text<4095> config_path;
};

/// Only the first call has any effect.
void load_settings();
const Settings& settings();

}  // namespace far::shim
