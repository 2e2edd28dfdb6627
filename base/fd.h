#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/result.h"

namespace far {

/// Owns one descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(long number) : number_(static_cast<int>(number)) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd() {
    if (valid()) ::close(number_);
  }

  /// Takes what a call such as open() returned.
  static Result<Fd> of_call(long returned) {
    if (returned < 0) return Status::from_errno();
    return Fd(returned);
  }

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }
  Result<Fd> duplicate() const { return of_call(::fcntl(number_, F_DUPFD_CLOEXEC, 0)); }
  /// All zeros if it fails.
  Result<struct stat> facts() const {
    struct stat found {};
    return ::fstat(number_, &found) == 0 ? Result(found) : Status::from_errno();
  }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace far
