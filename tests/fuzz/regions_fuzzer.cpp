// What describes a shared region: nodes' listings, the list of its readers, and the share key.

#include "base/text.h"
#include "client/shared/readers.h"
#include "client/shared/survey.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using namespace far::shared;
using fuzz::insist;

fuzz::Milestone region_readable("a region can be read");
fuzz::Milestone manifest_refused("a manifest is refused");
fuzz::Milestone readers_accepted("a list of readers is accepted");
fuzz::Milestone key_accepted("a key is accepted");

/// Often sound, since few random bytes are.
std::string plausible_manifest(fuzz::Input& input) {
  v1::Manifest manifest;
  manifest.set_version(kFormat);
  manifest.set_id(std::string(sizeof(RegionId), static_cast<char>(input.below(2))));
  manifest.set_name("data");
  manifest.set_size_bytes(1 + input.below(3) * mib(9).count);
  manifest.mutable_hashes()->resize(count_parts(size_of(manifest)) * 2 * Sha256::kSize);
  // Later fields override earlier ones.
  return manifest.SerializeAsString() + std::string(input.below(4) == 3 ? input.text() : "");
}

void check_listings(fuzz::Input input, const ShareKey& key) {
  Survey survey{.nodes = std::vector<Member>(1 + input.below(3)), .key = key};
  for (Member& node : survey.nodes) {
    const auto listing = std::make_shared<v1::Listing>();
    node.listing = listing;
    v1::ListedRegion& listed = *listing->add_regions();
    listed.mutable_manifest()->set_manifest(plausible_manifest(input));
    if (input.below(4) < 3)
      listed.mutable_manifest()->set_signature(key.sign_manifest(listed.manifest().manifest()));
    listed.set_sealed(input.below(4) < 3);
    listed.set_removed(input.below(4) == 3);
    for (std::size_t left = input.below(5) + 1; left > 0; --left)
      listed.add_good_parts(input.below(3));
    listed.add_other_parts(input.below(9));
    listed.add_borrowed_parts(input.below(9));
  }
  survey.contents = std::make_shared<Contents>(Contents::of(survey.nodes, key));
  if (!survey.contents->problem.empty()) manifest_refused.reach();
  try {
    const Region& region = survey.find_readable("data", {.is_operator = true});
    region_readable.reach();
    insist(region.stored.signature() == key.sign_manifest(region.stored.manifest()),
           "only a signed region is read");
    for (std::uint32_t part = 0; part < region.parts.size(); ++part) {
      insist(hash_of_tags(region.manifest, part).size() == Sha256::kSize,
             "each part has its hashes");
      insist(!region.parts[part].copies.empty() &&
                 region.parts[part].copies.size() <= survey.nodes.size(),
             "each part has copies, on different nodes");
    }
  } catch (const Failure& failure) {
    insist(failure.code != 0, "a refusal has a number");
  }
}

void check_readers(std::string_view hosts, std::string_view users) {
  v1::Manifest first;
  try {
    read_readers(hosts, users, first);
  } catch (const Error&) {
    return;
  }
  readers_accepted.reach();
  insist(hosts.empty() || !first.hosts().empty(), "a list of hosts never admits all");
  v1::Manifest again;
  read_readers(hosts_text(first), users_text(first), again);
  insist(again.SerializeAsString() == first.SerializeAsString(),
         "readers can be typed as they are shown");
}

void check_key(const std::string& text) {
  std::optional<ShareKey> key;
  try {
    key = ShareKey::parse(text);
  } catch (const Error&) {
    return;
  }
  key_accepted.reach();
  std::string digits = lower_case(text);
  std::erase_if(digits, [](unsigned char letter) { return std::isxdigit(letter) == 0; });
  insist(key->text() == digits + "\n", "a key is its digits");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  check_listings({data, size}, ShareKey::parse(std::string(64, '7')));
  fuzz::Input input(data, size);
  const std::string_view hosts = input.text();
  check_readers(hosts, input.text());
  check_readers(fmt::format("DB-{}, ::1", input.below(9)),
                fmt::format("{} ALL", input.take<std::uint32_t>()));
  const std::string text(input.text());
  check_key(text);
  check_key(std::string(64 - input.below(2), 'A') + text);
  return 0;
}
