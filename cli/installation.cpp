#include "cli/installation.h"

#include <sys/utsname.h>

#include "base/error.h"
#include "base/userfault.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path existing(const fs::path& path) {
  if (!fs::exists(path)) {
    throw Error("{} is missing; run scripts/build, and keep bin/ and lib/ together", path.string());
  }
  return path;
}

std::string kernel_release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

}  // namespace

fs::path daemon_path(const std::string& name) { return existing(own_folder() / name); }

fs::path shim_path() {
  fs::path path = existing(own_folder().parent_path() / "lib" / "libfar.so");
  if (path.string().find_first_of(" :") != std::string::npos) {
    throw Error("LD_PRELOAD cannot name {}: move far to a path with no space or colon",
                path.string());
  }
  return path;
}

void require_private_daemon_possible(const std::string& host_failure) {
  const Status status = Userfault::probe();
  if (status.ok()) return;
  if (status.code == EINVAL) {
    throw Error(
        "Linux {} cannot move pages: far needs 6.8 or later. On Debian 12, run once as root: "
        "apt-get install linux-image-6.12-amd64 && reboot",
        kernel_release());
  }
  if (status.code == EACCES || status.code == EPERM) {
    throw Error(
        "{}, and a private fard needs root (/dev/userfaultfd and CAP_SYS_PTRACE): {}. Use sudo, or "
        "have an administrator run once: {} --socket {} --state-dir /run/far/state --memnode "
        "HOST:PORT",
        host_failure, describe(status), daemon_path("fard").string(), shim::kDefaultSocket);
  }
  throw Error(
      "cannot use /dev/userfaultfd on Linux {}: {}. far needs Linux 6.8 or later with "
      "CONFIG_USERFAULTFD; start a container with --device /dev/userfaultfd --cap-add SYS_PTRACE",
      kernel_release(), describe(status));
}

}  // namespace far::cli
