#include "cli/installation.h"

#include <pwd.h>

#include "base/error.h"
#include "base/userfault.h"
#include "cli/host_facts.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kContainerStep =
    "start a container with --device /dev/userfaultfd --cap-add SYS_PTRACE";

std::string user_name() {
  const passwd* user = ::getpwuid(::geteuid());
  return user == nullptr ? "USER" : user->pw_name;
}

std::string describe_denial(Status status, const std::string& socket) {
  return fmt::format("you may not open fard's socket, {} ({})", socket, describe(status));
}

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path existing(const fs::path& path) {
  if (!fs::exists(path)) {
    throw Error("{} is missing; run scripts/build, and keep bin/ and lib/ together", path.string());
  }
  return path;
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

void require_access(Status connected, const std::string& socket) {
  if (!connected.is_denial()) return;
  throw Error(
      "{}; use sudo, or have an administrator add you to its group (usermod -aG far {}), and log "
      "in again",
      describe_denial(connected, socket), user_name());
}

void require_access_to_run(Status connected, const std::string& socket) {
  if (connected.is_denial()) require_private_daemon_possible(describe_denial(connected, socket));
  require_access(connected, socket);
}

void require_private_daemon_possible(const std::string& host_failure) {
  const Status status = Userfault::probe();
  if (status.ok()) return;
  if (Userfault::kernel_is_too_old()) {
    throw Error(
        "Linux {} cannot move pages: far needs 6.8 or later. On Debian 12, run once as root: "
        "apt-get install linux-image-6.12-amd64 && reboot",
        host::kernel_release());
  }
  if (!status.is_denial()) {
    throw Error(
        "cannot use /dev/userfaultfd on Linux {}: {}. far needs Linux 6.8 or later with "
        "CONFIG_USERFAULTFD; {}",
        host::kernel_release(), describe(status), kContainerStep);
  }
  if (::geteuid() == 0) {
    throw Error("{}, and a private fard may not use /dev/userfaultfd with fork events: {}; {}",
                host_failure, describe(status), kContainerStep);
  }
  throw Error(
      "{}, and a private fard needs root. Use sudo, or have an administrator admit you: groupadd "
      "-f far && usermod -aG far {}; and, unless it runs already, start the host's fard: sg far -c "
      "'{} --memnode HOST:PORT'",
      host_failure, user_name(), daemon_path("fard").string());
}

}  // namespace far::cli
