#include "cli/run_options.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/host_port.h"
#include "base/text.h"
#include "policies/job_config.h"

namespace far::cli {
namespace {

constexpr int kDaySeconds = 24 * 60 * 60;
/// Where no budget is given, only the daemon knows it, and checks the sections' sizes against it.
constexpr Bytes kAmpleBudget = gib(1 << 16);

std::string read_config(const std::string& path) {
  std::string text = read_start(path, Bytes{shim::kLongestConfig}, "read the config");
  if (text.size() > shim::kLongestConfig) {
    throw Error("{}: a config may be up to {}", path, format_size(Bytes{shim::kLongestConfig}));
  }
  return text;
}

void check_nodes(const RunOptions& options) {
  const std::set<std::string> distinct(options.memnodes.begin(), options.memnodes.end());
  if (distinct.size() < options.memnodes.size()) throw Error("--memnode: a node is named twice");
  std::error_code ignored;
  if (!options.spill_dir.empty() && !std::filesystem::is_directory(options.spill_dir, ignored)) {
    throw Error("--spill-dir: {} is not a directory; create it first", options.spill_dir);
  }
}

}  // namespace

void RunOptions::declare(Flags& flags) {
  flags.custom({"--name", "JOB", "Share a budget with the other runs of this name", "FAR_JOB"},
               [this](const std::string& text) {
                 if (text.size() > shim::kLongestName) {
                   throw Error("a job's name may be up to {} bytes", shim::kLongestName);
                 }
                 name = text;
               });
  flags.size(kLocalFlag, local);
  flags.percentage(kMaxStallFlag, max_stall, shim::kMostStall);
  flags.size({"--reserve", "", "Lease this much far memory first, or fail", "FAR_RESERVE"},
             reserve);
  flags.integer({"--priority", "", "From 0 to 7, each served twice the one below (default 3)",
                 "FAR_PRIORITY"},
                priority, 0, shim::kHighestPriority);
  flags.text({"--config", "FILE", "The job's sections, in TOML", "FAR_CONFIG"}, config);
  flags.size(kMinHeapFlag, min_heap);
  flags.choice(kRunaheadFlag, runahead, {"auto", "off"});
  flags.integer(
      {"--wait", "SECONDS", "How long to wait for fard to come back (default 300)", "FAR_WAIT"},
      wait_s, 0, INT32_MAX);
  flags.text({"--stats", "FILE", "Write the job's figures here, as JSON", "FAR_STATS"}, stats);
  flags.boolean({"--strict", "", "End the job with 125 if it does not attach or keep to its budget",
                 "FAR_STRICT"},
                strict);
  flags.text({"--user", "NAME", "Run the command, and write --stats, as this user", "FAR_USER"},
             user);
  declare_daemons(flags);
  flags.trailing_command(command);
}

void RunOptions::declare_daemons(Flags& flags) {
  flags.text({"--socket", "PATH", fmt::format("The host's fard (default {})", shim::kDefaultSocket),
              "FAR_SOCKET"},
             socket);
  flags.list({"--memnode", "HOST:PORT", "Start a private fard that uses this node; may be repeated",
              "FAR_MEMNODE"},
             [this](const std::string& text) {
               const HostPort address = HostPort::parse(text);
               if (address.port == 0) throw Error("\"{}\": no node listens on port 0", text);
               memnodes.push_back(address.text());
             });
  flags.choice({"--transport", "", "How a private fard moves pages", "FAR_TRANSPORT"}, transport,
               {"auto", "rdma", "tcp"});
  declare_replicas(flags, replicas, EnvironmentUse::read);
  flags.text(
      {"--spill-dir", "DIR", "Start a private node that keeps pages on this disk", "FAR_SPILL_DIR"},
      spill_dir);
  flags.integer({"--outage-limit", "SECONDS",
                 "How long a private fard waits for a node (default 60)", "FAR_OUTAGE_LIMIT"},
                outage_limit_s, 1, kDaySeconds);
  flags.text({"--tls", "DIR", "This host's certificate, for a private fard", "FAR_TLS"}, tls);
  flags.list(
      {"--pool", "NAME", "A pool whose nodes a private fard uses; may be repeated", "FAR_POOL"},
      pools, parse_label);
  declare_encryption(flags, encryption, EnvironmentUse::read);
  flags.log_level(log_level);
}

std::string RunOptions::check() const {
  if (local && *local < kSmallestBudget) {
    throw Error("--local (or FAR_LOCAL): {} is below the smallest budget, {}; write one like 512M",
                format_size(*local), format_size(kSmallestBudget));
  }
  check_nodes(*this);
  if (config.empty()) return {};
  std::string text = read_config(config);
  ConfigFile(text, config).for_budget({.given = local, .fallback = kAmpleBudget});
  return text;
}

}  // namespace far::cli
