#pragma once

#include <openssl/err.h>

#include <memory>
#include <string_view>

#include "base/error.h"

/// Ownership of OpenSSL's objects, and its failures as errors.
namespace far::openssl {

template <auto free>
struct Deleter {
  template <typename T>
  void operator()(T* object) const {
    free(object);
  }
};

template <typename T, auto free>
using Owner = std::unique_ptr<T, Deleter<free>>;

/// Throws "cannot <action>: <OpenSSL's reason>" unless `succeeded`.
inline void require(bool succeeded, std::string_view action) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error("cannot {}: {}", action, reason == nullptr ? "OpenSSL gives no reason" : reason);
}

}  // namespace far::openssl
