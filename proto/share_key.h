#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "proto/region_layout.h"

namespace far::shared {

/// What the hosts of a pool have in common, and no node has. Every call throws Error.
class ShareKey {
 public:
  /// In a host's folder of certificates.
  static constexpr const char* kFile = "share.key";

  /// Of a file's content: 64 hexadecimal digits.
  static ShareKey parse(std::string_view text);
  static ShareKey load(const std::filesystem::path& path);
  /// Writes a new one, unless the file exists.
  static ShareKey load_or_make(const std::filesystem::path& path);

  std::string text() const;
  Secret secret_of(std::string_view region_id) const;
  std::string sign_manifest(std::string_view manifest) const;
  std::string sign_removal(std::string_view region_id) const;

 private:
  std::string mac(std::string_view purpose, std::string_view message) const;

  std::array<unsigned char, 32> bytes_{};
};

}  // namespace far::shared
