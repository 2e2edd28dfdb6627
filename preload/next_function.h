#pragma once

#include <dlfcn.h>

#include <atomic>

namespace far::shim {

/// The definition that an interposer hides: libc's, or that of a library which is preloaded later.
template <typename Function>
class NextFunction {
 public:
  constexpr explicit NextFunction(const char* name) : name_(name) {}

  /// The first call takes the loader's lock, so start-up makes it. Null if libc comes first.
  Function* find() {
    if (known() == nullptr) function_ = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name_));
    return known();
  }
  /// Null before find().
  Function* known() const { return function_.load(std::memory_order_relaxed); }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

}  // namespace far::shim
