#pragma once

#include <openssl/pem.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/openssl.h"

namespace far {

using Certificate = openssl::Owner<X509, X509_free>;
using PrivateKey = openssl::Owner<EVP_PKEY, EVP_PKEY_free>;

/// A file of certificates, or of a key. Everything here throws Error.
class PemFile {
 public:
  explicit PemFile(std::filesystem::path path);

  const std::string& text() const { return text_; }
  /// At least one.
  std::vector<Certificate> certificates() const;
  /// Refuses a key that is not that of `certificate`.
  PrivateKey key_of(const Certificate& certificate) const;

 private:
  std::filesystem::path path_;
  std::string text_;
};

std::string to_pem(const Certificate& certificate);
std::string to_pem(const PrivateKey& key);

}  // namespace far
