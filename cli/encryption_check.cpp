#include "cli/encryption_check.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"

namespace far::cli {

void check_encryption(Encryption wanted, const std::string& stats_json, const std::string& socket) {
  const auto stats = nlohmann::json::parse(stats_json);
  const bool encrypts = stats.value("encrypted", false);
  if (wanted == Encryption::always && !encrypts) {
    throw Error("the fard at {} does not encrypt pages; restart it with --encrypt", socket);
  }
  if (wanted == Encryption::automatic && stats.value("encryption", "never") == "never") {
    log::warning(
        "the fard at {} has --no-encrypt, so this job's pages leave unencrypted; add --no-encrypt "
        "to accept that, or --encrypt to refuse it",
        socket);
  }
  if (wanted == Encryption::never && encrypts) {
    log::warning("the fard at {} encrypts pages; --no-encrypt changes only a private one", socket);
  }
}

}  // namespace far::cli
