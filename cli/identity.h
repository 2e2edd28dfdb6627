#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace far::cli {

/// Takes a name or a number. Throws Error.
uid_t id_of_user(const std::string& user);

/// The user that `far run --user` names, with that user's groups. Failures throw Error.
class Identity {
 public:
  /// Takes a name or a number. Only root may name another user than itself.
  explicit Identity(const std::string& user);

  uid_t id() const { return user_; }
  /// For good, with HOME, USER and LOGNAME to match.
  void become() const;
  /// Runs `work` with this user's rights to files, and ownership of new ones.
  void borrow(const std::function<void()>& work) const;
  /// Of libfar.so, without which the loader would only complain, and run the command.
  void require_readable(const std::string& library) const;

 private:
  std::string name_;
  std::string home_;
  uid_t user_ = 0;
  gid_t group_ = 0;
  std::vector<gid_t> groups_;
};

}  // namespace far::cli
