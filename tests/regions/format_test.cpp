// Version 1 of a stored format. The figures come from another program, which followed
// docs/regions.md. They must never change.

#include <absl/strings/escaping.h>

#include "client/shared/readers.h"
#include "client/store/slots/page_cipher.h"
#include "proto/manifest.h"
#include "proto/share_key.h"
#include "tests/support/catch.h"

namespace far::shared {
namespace {

constexpr const char* kKey = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
constexpr const char* kManifest =
    "080112107369787465656e206c657474657273211a07776569676874732088a78008288080f4dcd1849ffb183002"
    "3a0464622d3140e807520464622d325a02e907680172800181021b349a46f2e15e4f42a3451bc4413faf7ab9439a"
    "a1f19ec7514c183a875789f6a1f20f8221d29556942e490224381fed2b04cfe3f7bdcd95e5d35ab4ab86a7bccbdb"
    "e9e6e0e7061a83f631b968d33056c4219030d57acb00d25f2c6abad606912f31da5eda937b3cf3cc255e7b4f8642"
    "164aa2ec725849bf9614f63a4c2f";
constexpr const char* kSignature =
    "5f1c404373c29b79ee09039e9ea94b72b4449beadabc44294249598155b8f601";
constexpr const char* kRemoval = "6c9561c477996c288609702908aaeed5ee76902ed16c9536b5a2335669808dab";

std::string from_hex(const char* digits) {
  std::string bytes(std::strlen(digits) / 2, '\0');
  REQUIRE(OPENSSL_hexstr2buf_ex(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(),
                                nullptr, digits, 0) == 1);
  return bytes;
}

TEST_CASE("a manifest of version 1 is read whole, and its signatures hold") {
  const std::string bytes = from_hex(kManifest);
  const v1::Manifest manifest = parse_manifest(bytes);
  CHECK(manifest.name() == "weights");
  CHECK(size_of(manifest) == mib(16) + Bytes{5000});
  CHECK(manifest.replicas() == 2);
  CHECK(manifest.owner_host() == "db-1");
  CHECK(manifest.owner_user() == 1000);
  CHECK(hosts_text(manifest) == "db-2");
  CHECK(users_text(manifest) == "1001,pods");
  CHECK(ShareKey::parse(kKey).sign_manifest(bytes) == from_hex(kSignature));
  CHECK(ShareKey::parse(kKey).sign_removal(manifest.id()) == from_hex(kRemoval));
}

TEST_CASE("parts are encrypted and laid out as in version 1") {
  const v1::Manifest manifest = parse_manifest(from_hex(kManifest));
  const Secret secret = ShareKey::parse(kKey).secret_of(manifest.id());
  store::RegionCipher writer(secret);
  store::RegionCipher reader(secret);
  REQUIRE(count_parts(size_of(manifest)) == 2);
  std::string pattern;
  while (pattern.size() < kPageSize + 251) pattern += static_cast<char>(pattern.size() % 251);
  for (const std::uint32_t part : {0, 1}) {
    const PartLayout layout(size_of(manifest), part);
    std::string stored;
    std::string tags;
    for (Pages page = layout.first; page < layout.first + layout.pages; page += Pages{1}) {
      const Bytes start = to_bytes(page);
      std::string plain = pattern.substr(start.count % 251, (size_of(manifest) - start).count);
      plain.resize(kPageSize);
      std::string bytes = plain;
      const Tag tag = writer.seal_next(reinterpret_cast<std::byte*>(bytes.data()));
      stored += bytes;
      tags.append(tag.begin(), tag.end());
      REQUIRE(reader.open(page, tag, reinterpret_cast<std::byte*>(bytes.data())));
      REQUIRE(bytes == plain);
    }
    CHECK(Bytes{stored.size() + tags.size()} == layout.size());
    CHECK(Sha256::of(stored + tags) == hash_of_part(manifest, part));
    CHECK(Sha256::of(tags) == hash_of_tags(manifest, part));
  }
}

TEST_CASE("a manifest of a later version is refused, with the cure") {
  v1::Manifest manifest = parse_manifest(from_hex(kManifest));
  manifest.set_version(2);
  CHECK_THROWS_WITH(parse_manifest(manifest.SerializeAsString()),
                    Catch::Contains("has format 2, and this release knows only 1; upgrade"));
}

}  // namespace
}  // namespace far::shared
