#pragma once

#include <cerrno>
#include <utility>

namespace far {

/// An errno value; zero is success.
struct [[nodiscard]] Status {
  int code = 0;

  static Status from_errno() { return {errno}; }
  /// Of a call that returns a negative number and sets errno when it fails.
  static Status of_call(long returned) { return returned < 0 ? from_errno() : Status{}; }
  bool ok() const { return code == 0; }
  bool is_denial() const { return code == EACCES || code == EPERM; }
};

/// A value, or the errno that explains its absence. For paths that must not throw or allocate.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Result(Status failure) : status_(failure) {}   // NOLINT(google-explicit-constructor)

  bool ok() const { return status_.ok(); }
  Status status() const { return status_; }
  T& operator*() { return value_; }
  T* operator->() { return &value_; }
  /// The same failure, or an `Owner` that is made from the value.
  template <typename Owner>
  Result<Owner> as() && {
    return ok() ? Result<Owner>(Owner(std::move(value_))) : status_;
  }

 private:
  T value_{};
  Status status_;
};

}  // namespace far
