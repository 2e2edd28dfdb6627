#include "base/files.h"
#include "cli/control/authority.h"
#include "cli/control/commands.h"
#include "cli/control/table.h"
#include "proto/share_key.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;
using Role = TlsIdentity::Role;

void provide(const Authority& authority, const CertsOptions& options, const std::string& name,
             Role role) {
  const fs::path folder =
      fs::path(options.folder) / (role == Role::node ? "nodes" : "hosts") / name;
  const bool exists = fs::exists(folder / TlsIdentity::kCertificateFile);
  if (!exists || options.renew) authority.issue(folder, name, role, options.days);
  // Hosts only: nodes are not to read shared regions.
  if (role == Role::host && !fs::exists(folder / shared::ShareKey::kFile)) {
    const auto key =
        shared::ShareKey::load_or_make(fs::path(options.folder) / shared::ShareKey::kFile);
    replace_file(folder / shared::ShareKey::kFile, key.text(), 0600);
  }
  const char* action = !exists ? "made" : options.renew ? "renewed" : "kept";
  fmt::print("{} {}, good for {} more days\n", action, shown(folder.string()),
             TlsIdentity::load(folder, role).days_left);
}

}  // namespace

int certs(const ControlOptions& all_options) {
  const CertsOptions& options = all_options.certs;
  if (options.hosts.empty() && options.nodes.empty()) {
    throw Error("name the machines, as in: far certs {} --node mem-1,mem-2 --host db-1",
                options.folder);
  }
  const bool is_new = !Authority::exists_in(options.folder);
  if (is_new && options.renew) {
    throw Error("{} holds no authority to renew anything with", options.folder);
  }
  const Authority authority(options.folder);
  if (is_new) {
    fmt::print("made a new authority; keep {} secret, and off the hosts and nodes\n",
               shown((fs::path(options.folder) / Authority::kKeyFile).string()));
  }
  for (const std::string& name : options.nodes) provide(authority, options, name, Role::node);
  for (const std::string& name : options.hosts) provide(authority, options, name, Role::host);
  fmt::print("copy each folder to its machine, and name it there with --tls\n");
  return 0;
}

}  // namespace far::cli
