#include "client/daemon/sharing_flags.h"

#include "base/error.h"
#include "base/host_port.h"
#include "base/label.h"
#include "base/tls_identity.h"

namespace far {
namespace {

std::string read_plain_node(const std::string& text) {
  const HostPort address = HostPort::parse(text);
  if (!address.is_loopback()) {
    throw Error("{} is not a loopback address, such as 127.0.0.1:7470", address.text());
  }
  return address.text();
}

Priority read_reserved_priority(const std::string& text) {
  const Priority priority = parse_priority(text);
  if (priority <= Priority{}) throw Error("give one above the default of {}", Priority{}.level);
  return priority;
}

}  // namespace

void declare_sharing_flags(Flags& flags, StoreOptions& store) {
  flags.custom({"--tls", "DIR", "This host's certificate; only nodes of its authority are used"},
               [&](const std::string& text) {
                 TlsIdentity::load(text, TlsIdentity::Role::host);
                 store.tls = std::filesystem::absolute(text);
               });
  flags.list(
      {"--no-tls-for", "HOST:PORT", "A --memnode on loopback that has no TLS"},
      [&](const std::string& text) { store.plain_memnodes.push_back(read_plain_node(text)); });
  declare_encryption(flags, store.encryption, Variables::ignored);
  flags.list({"--pool", "NAME", "Use the nodes of this pool; may be repeated (default common)"},
             [&](const std::string& text) { store.pools.push_back(parse_label(text)); });
  flags.custom({"--reserved-pool", "NAME", "Keep the nodes of this pool for high-priority jobs"},
               [&](const std::string& text) { store.reserved_pool = parse_label(text); });
  flags.custom(
      {"--reserved-priority", "N", "The lowest priority that uses the reserved pool (default 6)"},
      [&](const std::string& text) { store.reserved_priority = read_reserved_priority(text); });
}

}  // namespace far
