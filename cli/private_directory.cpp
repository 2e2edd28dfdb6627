#include "cli/private_directory.h"

#include <sys/stat.h>

#include <cstdlib>
#include <random>

#include "base/error.h"
#include "cli/process.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kParent = "/dev/shm";
constexpr const char* kPrefix = "far-run-";
/// Made only once the directory is locked.
constexpr const char* kInner = "fard";
constexpr const char* kSocket = "fard.sock";
constexpr const char* kAnnouncement = "stands-in-for";

bool is_ours(const fs::path& path) {
  struct stat facts {};
  std::error_code ignored;
  return path.filename().string().starts_with(kPrefix) && ::lstat(path.c_str(), &facts) == 0 &&
         facts.st_uid == ::geteuid() && fs::exists(path / kInner, ignored);
}

}  // namespace

std::string random_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

PrivateDirectory::PrivateDirectory() {
  std::string pattern = fmt::format("{}/{}XXXXXX", kParent, kPrefix);
  if (::mkdtemp(pattern.data()) == nullptr) {
    const Status failure = Status::from_errno();
    require(failure, fmt::format("make a directory for fard in {}", kParent));
  }
  path_ = pattern;
  lock_ = process::try_lock(path_);
  fs::create_directories(state());
  fs::permissions(state(), fs::perms::owner_all);
  fs::permissions(path_ / kInner, fs::perms::owner_all);
  fs::permissions(path_, fs::perms::owner_all | fs::perms::group_exec | fs::perms::others_exec);
}

PrivateDirectory::~PrivateDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void PrivateDirectory::remove_abandoned() noexcept {
  std::error_code ignored;
  for (fs::directory_iterator at(kParent, ignored); at != fs::end(at); at.increment(ignored)) {
    if (!is_ours(at->path())) continue;
    if (const Fd lock = process::try_lock(at->path()); lock.valid()) {
      fs::remove_all(at->path(), ignored);
    }
  }
}

std::vector<PrivateDirectory::Listing> PrivateDirectory::list() {
  std::vector<Listing> found;
  std::error_code ignored;
  for (fs::directory_iterator at(kParent, ignored); at != fs::end(at); at.increment(ignored)) {
    const fs::path& path = at->path();
    if (!path.filename().string().starts_with(kPrefix)) continue;
    fs::path host_socket = fs::read_symlink(path / kAnnouncement, ignored);
    if (host_socket.empty()) continue;
    found.push_back({path / kInner / kSocket, std::move(host_socket), is_ours(path)});
  }
  return found;
}

void PrivateDirectory::announce(const fs::path& host_socket) const {
  fs::create_symlink(host_socket, path_ / kAnnouncement);
}

fs::path PrivateDirectory::state() const { return path_ / kInner / "state"; }

fs::path PrivateDirectory::socket() const { return path_ / kInner / kSocket; }

fs::path PrivateDirectory::share_socket() const {
  fs::path shared = path_ / secret_;
  for (const std::string_view suffix : {std::string_view(), shim::kApiSuffix}) {
    const fs::path own = socket() += suffix;
    fs::permissions(own, fs::perms::all);
    // In one step, because to a program a missing socket means that no daemon will come.
    const fs::path fresh = path_ / kInner / "link";
    fs::create_hard_link(own, fresh);
    fs::rename(fresh, fs::path(shared) += suffix);
  }
  return shared;
}

}  // namespace far::cli
