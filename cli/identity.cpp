#include "cli/identity.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/words.h"

namespace far::cli {
namespace {

const passwd& look_up(const std::string& user) {
  const passwd* entry = ::getpwnam(user.c_str());
  const std::optional<uid_t> number = parse_number<uid_t>(user);
  if (entry == nullptr && number) entry = ::getpwuid(*number);
  if (entry == nullptr) {
    throw Error("--user: there is no user \"{}\"; getent passwd lists them", user);
  }
  return *entry;
}

void act_as(uid_t user, gid_t group, const std::vector<gid_t>& groups, const std::string& name) {
  const bool done = ::seteuid(0) == 0 && ::setgroups(groups.size(), groups.data()) == 0 &&
                    ::setegid(group) == 0 && ::seteuid(user) == 0;
  const Status status = done ? Status{} : Status::from_errno();
  require(status, "become the user " + name);
}

}  // namespace

uid_t id_of_user(const std::string& user) { return look_up(user).pw_uid; }

Identity::Identity(const std::string& user) : groups_(NGROUPS_MAX) {
  const passwd& entry = look_up(user);
  name_ = entry.pw_name;
  home_ = entry.pw_dir;
  user_ = entry.pw_uid;
  group_ = entry.pw_gid;
  if (::geteuid() != 0 && ::geteuid() != user_) {
    throw Error("--user: only root may run a command as {}; use sudo", name_);
  }
  int count = NGROUPS_MAX;
  ::getgrouplist(name_.c_str(), group_, groups_.data(), &count);
  groups_.resize(std::min(count, NGROUPS_MAX));
}

void Identity::become() const {
  ::setenv("HOME", home_.c_str(), 1);
  for (const char* variable : {"USER", "LOGNAME"}) ::setenv(variable, name_.c_str(), 1);
  if (::geteuid() == user_) return;
  act_as(0, group_, groups_, name_);
  const Status status = Status::of_call(::setgid(group_) == 0 ? ::setuid(user_) : -1);
  require(status, "become the user " + name_);
}

void Identity::borrow(const std::function<void()>& work) const {
  if (::geteuid() == user_) return work();
  std::vector<gid_t> own_groups(::getgroups(0, nullptr));
  own_groups.resize(::getgroups(static_cast<int>(own_groups.size()), own_groups.data()));
  const gid_t own_group = ::getegid();
  act_as(user_, group_, groups_, name_);
  // If it throws, far ends.
  work();
  act_as(0, own_group, own_groups, "root");
}

void Identity::require_readable(const std::string& library) const {
  Status status;
  borrow([&] { status = Status::of_call(::eaccess(library.c_str(), R_OK)); });
  if (status.ok()) return;
  throw Error("--user: {} cannot read {} ({}); install far where every user can", name_, library,
              describe(status));
}

}  // namespace far::cli
