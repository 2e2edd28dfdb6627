#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace far {

/// One machine's certificate and key, and the authority that it trusts. They lie in one folder,
/// under the names that a Kubernetes Secret gives them.
struct TlsIdentity {
  /// A host's certificate is good for a client only, and a node's for a server only.
  enum class Role : std::uint8_t { host, node };

  static constexpr const char* kAuthorityFile = "ca.crt";
  static constexpr const char* kCertificateFile = "tls.crt";
  static constexpr const char* kKeyFile = "tls.key";
  /// Every node's certificate has this DNS name, and hosts ask for no other, as addresses change.
  static constexpr const char* kNodeName = "far-memnode";

  /// Throws Error unless a peer that trusts the same authority would accept it in this role.
  static TlsIdentity load(const std::filesystem::path& folder, Role role);

  /// In PEM.
  std::string authority;
  std::string certificate;
  std::string key;
  /// The certificate's common name.
  std::string name;
  int days_left = 0;
};

}  // namespace far
