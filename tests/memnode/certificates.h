#pragma once

#include <unistd.h>

#include <filesystem>

#include "cli/control/authority.h"

namespace far::testing {

/// An authority, in a folder that ends with it.
class Certificates {
 public:
  explicit Certificates(const std::string& name = "ours")
      : folder_(std::filesystem::temp_directory_path() /
                fmt::format("far-certs-{}-{}", ::getpid(), name)),
        authority_(folder_) {}
  Certificates(const Certificates&) = delete;
  Certificates& operator=(const Certificates&) = delete;
  ~Certificates() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path issue(const std::string& name, TlsIdentity::Role role, int days = 1) const {
    authority_.issue(folder_ / name, name, role, days);
    return folder_ / name;
  }
  std::string node_flag() const {
    return "--tls=" + issue("node", TlsIdentity::Role::node).string();
  }
  TlsIdentity host(const std::string& name) const {
    return TlsIdentity::load(issue(name, TlsIdentity::Role::host), TlsIdentity::Role::host);
  }

 private:
  std::filesystem::path folder_;
  cli::Authority authority_;
};

}  // namespace far::testing
