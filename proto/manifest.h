#pragma once

#include <openssl/evp.h>

#include <span>
#include <string>
#include <string_view>

#include "base/openssl.h"
#include "proto/region_layout.h"
#include "proto/regions.pb.h"

/// What hosts and nodes both know of a region's manifest.
namespace far::shared {

/// The most that one call of the service Regions carries.
inline constexpr Bytes kLargestPiece = mib(1);
inline constexpr std::size_t kMostReaders = 256;

/// Each throws Error, which names what is wrong.
void check_name(std::string_view name);
v1::Manifest parse_manifest(const std::string& bytes);

inline Bytes size_of(const v1::Manifest& manifest) { return Bytes{manifest.size_bytes()}; }
inline bool is_draft(const v1::Manifest& manifest) { return manifest.hashes().empty(); }
std::string_view hash_of_part(const v1::Manifest& manifest, std::uint32_t part);
std::string_view hash_of_tags(const v1::Manifest& manifest, std::uint32_t part);

bool admits(const v1::Manifest& manifest, const std::string& host);
// These hold only on a host that is admitted.
bool may_read(const v1::Manifest& manifest, const Asker& asker);
bool may_remove(const v1::Manifest& manifest, const Asker& asker);

Asker from_message(const v1::Asker& asker);
v1::Asker to_message(const Asker& asker);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Sha256 {
 public:
  static constexpr std::size_t kSize = 32;

  Sha256();
  void add(std::string_view bytes);
  std::string finish();
  static std::string of(std::string_view bytes);

 private:
  openssl::Owner<EVP_MD_CTX, EVP_MD_CTX_free> context_{EVP_MD_CTX_new()};
};

}  // namespace far::shared
