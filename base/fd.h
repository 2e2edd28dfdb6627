#pragma once

#include <unistd.h>

#include <utility>

#include "base/result.h"

namespace far {

/// Owns one descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() {
    if (valid()) ::close(number_);
  }

  /// Takes what a call such as open() returned.
  static Result<Fd> of_call(long returned) {
    if (returned < 0) return Status::from_errno();
    return Fd(static_cast<int>(returned));
  }

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace far
