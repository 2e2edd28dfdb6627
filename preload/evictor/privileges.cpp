#include "preload/evictor/privileges.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <span>

#include "preload/kernel.h"
#include "preload/proc_file.h"

namespace far::shim::privileges {
namespace {

using Capabilities = std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

long transfer(long call, pid_t thread, Capabilities& sets) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, thread};
  return kernel::call(call, reinterpret_cast<long>(&header), reinterpret_cast<long>(sets.data()));
}

struct Identity {
  explicit Identity(const Fd& folder) {
    ProcFile file(folder, "status");
    while (std::optional<std::string_view> line = file.next_line()) {
      const std::string_view key = take_word(*line);
      if (key == "Uid:") read(*line, users);
      if (key == "Gid:") read(*line, groups);
      if (key == "Groups:") other_count = static_cast<long>(read(*line, others));
    }
  }
  static std::size_t read(std::string_view words, std::span<std::uint32_t> numbers) {
    std::size_t count = 0;
    for (std::string_view word; count < numbers.size() && !(word = take_word(words)).empty();) {
      numbers[count++] = static_cast<std::uint32_t>(leading_number(word));
    }
    return count;
  }
  bool operator==(const Identity&) const = default;

  /// Real, effective and saved.
  std::array<std::uint32_t, 3> users{};
  std::array<std::uint32_t, 3> groups{};
  std::array<std::uint32_t, 64> others{};
  /// Negative if the file could not be read.
  long other_count = -1;
};

void limit_capabilities_to(const Capabilities& wanted) {
  Capabilities own{};
  if (transfer(SYS_capget, 0, own) != 0) return;
  for (std::size_t part = 0; part < own.size(); ++part) {
    own[part].permitted &= wanted[part].permitted;
    own[part].effective = own[part].permitted & wanted[part].effective;
    own[part].inheritable &= wanted[part].inheritable;
  }
  transfer(SYS_capset, 0, own);
}

}  // namespace

void copy_capabilities_of(pid_t thread) {
  if (Capabilities wanted{}; transfer(SYS_capget, thread, wanted) == 0)
    limit_capabilities_to(wanted);
}

void keep_capabilities(bool across_change_of_user) {
  kernel::call(SYS_prctl, PR_SET_KEEPCAPS, across_change_of_user ? 1 : 0);
}

Follower::Follower()
    : first_(::open("/proc/self", O_PATH)), own_(::open("/proc/thread-self", O_PATH)) {}

void Follower::follow() const {
  // First, or a change of user between the two readings would leave no right to follow it.
  Capabilities capabilities{};
  if (transfer(SYS_capget, ::getpid(), capabilities) != 0) return;
  const Identity wanted(first_);
  if (wanted.other_count >= 0 && wanted != Identity(own_)) {
    // A change of user clears this for the whole process, which may have set it again.
    const long dumpable = kernel::call(SYS_prctl, PR_GET_DUMPABLE);
    // The program may have used capabilities that it had only set aside.
    constexpr __user_cap_data_struct kAll{~0U, ~0U, ~0U};
    limit_capabilities_to({kAll, kAll});
    kernel::call(SYS_setgroups, wanted.other_count, reinterpret_cast<long>(wanted.others.data()));
    kernel::call(SYS_setresgid, wanted.groups[0], wanted.groups[1], wanted.groups[2]);
    kernel::call(SYS_setresuid, wanted.users[0], wanted.users[1], wanted.users[2]);
    kernel::call(SYS_prctl, PR_SET_DUMPABLE, dumpable);
  }
  limit_capabilities_to(capabilities);
}

}  // namespace far::shim::privileges
