#pragma once

#include <filesystem>
#include <string>

#include "base/pem.h"
#include "base/tls_identity.h"

namespace far::cli {

/// A cluster's certificate authority, kept in a folder. Everything here throws Error.
class Authority {
 public:
  static constexpr const char* kKeyFile = "ca.key";

  static bool exists_in(const std::filesystem::path& folder);
  /// Makes one where the folder has none.
  explicit Authority(const std::filesystem::path& folder);

  /// Writes what TlsIdentity::load() reads. A key that is there already is kept, so that a daemon
  /// that reads the folder meanwhile never finds a pair that does not match.
  void issue(const std::filesystem::path& folder, const std::string& name, TlsIdentity::Role role,
             int days) const;

 private:
  Certificate certificate_;
  PrivateKey key_;
};

}  // namespace far::cli
