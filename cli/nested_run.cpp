#include "cli/nested_run.h"

#include <cstdlib>

#include "cli/installation.h"

namespace far::cli::nested_run {

void clear_environment() {
  for (const char* name :
       {"FAR_CONFIG", "FAR_JOB", "FAR_LOCAL", "FAR_MAX_STALL", "FAR_MEMNODE", "FAR_REPLICAS",
        "FAR_RESERVE", "FAR_OUTAGE_LIMIT", "FAR_SPILL_DIR", "FAR_STATS", "FAR_STRICT", "FAR_USER",
        "FAR_TRANSPORT", "FAR_TLS", "FAR_POOL"}) {
    ::unsetenv(name);
  }
}

void add_encryption(std::vector<std::string>& flags, Encryption encryption) {
  if (encryption == Encryption::always) flags.emplace_back("--encrypt");
  if (encryption == Encryption::never) flags.emplace_back("--no-encrypt");
}

std::vector<std::string> words(const std::string& socket, const shim::Hello& hello,
                               const std::vector<std::string>& flags,
                               const std::vector<std::string>& command) {
  std::vector<std::string> all{daemon_path("far"), "run", "--socket", socket};
  if (const std::string nodes(hello.own_nodes.view()); !nodes.empty()) {
    all.insert(all.end(), {"--memnode", nodes, "--replicas", replicas_text(hello.own_replicas)});
    add_encryption(all, static_cast<Encryption>(hello.own_encryption));
  }
  all.insert(all.end(), flags.begin(), flags.end());
  all.emplace_back("--");
  all.insert(all.end(), command.begin(), command.end());
  return all;
}

}  // namespace far::cli::nested_run
