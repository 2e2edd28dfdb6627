#include "proto/manifest.h"

#include <algorithm>

#include "base/safeguards.h"
#include "base/text.h"

namespace far::shared {
namespace {

constexpr std::size_t kHashesOfPart = 2 * Sha256::kSize;

}  // namespace

void check_name(std::string_view name) {
  if (name.empty() || name.size() > kLongestName) {
    throw Error("a region's name has 1 to {} bytes, and this one has {}", kLongestName,
                name.size());
  }
  if (printable(name) != name) throw Error("a region's name may have no control characters");
  if (name.front() == '-') throw Error("a region's name may not start with a dash");
}

v1::Manifest parse_manifest(const std::string& bytes) {
  v1::Manifest manifest;
  if (!manifest.ParseFromString(bytes)) throw Error("a region's manifest is damaged");
  if (manifest.version() != kFormat) {
    throw Error("a region has format {}, and this release knows only {}; upgrade it",
                manifest.version(), kFormat);
  }
  check_name(manifest.name());
  if (manifest.size_bytes() == 0 || size_of(manifest) > kLargestRegion) {
    throw Error("a region has from one byte to {}, and this one has {}",
                format_size(kLargestRegion), format_size(size_of(manifest)));
  }
  if (std::cmp_greater(std::max(manifest.hosts_size(), manifest.users_size()), kMostReaders)) {
    throw Error("a region names up to {} hosts, and as many users", kMostReaders);
  }
  if (manifest.id().size() != sizeof(RegionId) || manifest.replicas() > kMostReplicas ||
      (!is_draft(manifest) &&
       manifest.hashes().size() != count_parts(size_of(manifest)) * kHashesOfPart)) {
    throw Error("a region's manifest is damaged");
  }
  return manifest;
}

std::string_view hash_of_part(const v1::Manifest& manifest, std::uint32_t part) {
  return std::string_view(manifest.hashes()).substr(part * kHashesOfPart, Sha256::kSize);
}

std::string_view hash_of_tags(const v1::Manifest& manifest, std::uint32_t part) {
  return std::string_view(manifest.hashes())
      .substr(part * kHashesOfPart + Sha256::kSize, Sha256::kSize);
}

bool admits(const v1::Manifest& manifest, const std::string& host) {
  return manifest.hosts().empty() || host == manifest.owner_host() ||
         std::count(manifest.hosts().begin(), manifest.hosts().end(), host) > 0;
}

bool may_read(const v1::Manifest& manifest, const Asker& asker) {
  // A pod chooses its own user id.
  if (asker.in_pod && !manifest.pods()) return false;
  return asker.is_operator || asker.user == manifest.owner_user() || manifest.all_users() ||
         std::count(manifest.users().begin(), manifest.users().end(), asker.user) > 0;
}

bool may_remove(const v1::Manifest& manifest, const Asker& asker) {
  return asker.is_operator ||
         (asker.user == manifest.owner_user() && (!asker.in_pod || manifest.owner_in_pod()));
}

Asker from_message(const v1::Asker& asker) {
  return {asker.user(), asker.is_operator(), asker.in_pod()};
}

v1::Asker to_message(const Asker& asker) {
  v1::Asker message;
  message.set_user(asker.user);
  message.set_is_operator(asker.is_operator);
  message.set_in_pod(asker.in_pod);
  return message;
}

Sha256::Sha256() {
  openssl::require(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1,
                   "hash with SHA-256");
}

void Sha256::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::finish() {
  std::string hash(kSize, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(hash.data()), nullptr);
  return hash;
}

std::string Sha256::of(std::string_view bytes) {
  Sha256 hash;
  hash.add(bytes);
  return hash.finish();
}

}  // namespace far::shared
