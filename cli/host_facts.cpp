#include "cli/host_facts.h"

#include <linux/capability.h>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>

#include "base/fd.h"
#include "base/machine.h"

namespace far::host {
namespace {

namespace fs = std::filesystem;

bool has_active_port(const fs::path& device) {
  std::error_code ignored;
  for (const fs::directory_entry& port : fs::directory_iterator(device / "ports", ignored)) {
    std::string state;
    std::getline(std::ifstream(port.path() / "state"), state);
    if (state.ends_with("ACTIVE")) return true;
  }
  return false;
}

}  // namespace

std::string kernel_release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

Status probe_io_uring() {
  io_uring_params parameters{};
  Result<Fd> ring = Fd::of_call(::syscall(SYS_io_uring_setup, 2, &parameters));
  if (!ring.ok()) return ring.status();
  return Status::of_call(::syscall(SYS_io_uring_enter, ring->get(), 0, 0, 0, nullptr, 0));
}

std::optional<Bytes> locked_memory_limit() {
  const std::uint64_t capabilities =
      machine::number_after("/proc/self/status", "CapEff:", 16).value_or(0);
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY || (capabilities & CAP_TO_MASK(CAP_IPC_LOCK)) != 0) return {};
  return Bytes{limit.rlim_cur};
}

std::vector<RdmaDevice> rdma_devices() {
  std::vector<RdmaDevice> devices;
  std::error_code ignored;
  for (const auto& device : fs::directory_iterator("/sys/class/infiniband", ignored)) {
    devices.push_back({device.path().filename(), has_active_port(device.path())});
  }
  return devices;
}

}  // namespace far::host
