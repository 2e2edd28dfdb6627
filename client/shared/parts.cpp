#include "client/shared/parts.h"

#include <cstring>

#include "client/store/slots/page_cipher.h"

namespace far::shared {
namespace {

/// Of the part, from `start` to its end.
std::string read_from(const NodeClient& node, const Region& region, std::uint32_t part, Bytes start,
                      const Asker& asker) {
  v1::ReadRequest request;
  request.set_id(region.manifest.id());
  request.set_part(part);
  *request.mutable_asker() = to_message(asker);
  const Bytes end = region.layout(part).size();
  std::string bytes;
  bytes.reserve((end - start).count);
  for (Bytes offset = start; offset < end; offset += kLargestPiece) {
    request.set_offset(offset.count);
    request.set_size_bytes(std::min(kLargestPiece, end - offset).count);
    v1::ReadReply reply = node.call(&Calls::Read, request);
    reply.mutable_content()->resize(request.size_bytes());
    bytes += reply.content();
  }
  return bytes;
}

bool open_page(store::RegionCipher& cipher, const PartLayout& layout, std::string_view part,
               Pages page, char* plain) {
  Tag tag;
  std::memcpy(tag.data(), &part[layout.tags_start().count + page.count * sizeof tag], sizeof tag);
  std::memmove(plain, &part[to_bytes(page).count], kPageSize);
  return cipher.open(layout.first + page, tag, reinterpret_cast<std::byte*>(plain));
}

/// Takes each page that is damaged in `part` from `other`.
void mend(std::string& part, const std::string& other, const PartLayout& layout,
          const Secret& secret) {
  store::RegionCipher cipher(secret);
  std::array<char, kPageSize> scratch{};
  for (Pages page; page < layout.pages; page += Pages{1}) {
    if (open_page(cipher, layout, part, page, scratch.data())) continue;
    for (const auto& [start, size] :
         {std::pair(to_bytes(page).count, kPageSize),
          std::pair(layout.tags_start().count + page.count * sizeof(Tag), sizeof(Tag))}) {
      part.replace(start, size, other, start, size);
    }
  }
}

/// Calls `is_right(node)` for the node of each copy, until it says yes.
template <typename Test>
void try_copies(const Survey& survey, const Region& region, std::uint32_t part, Test is_right) {
  std::vector<Region::Copy> copies = region.parts[part].copies;
  std::ranges::stable_partition(copies, &Region::Copy::is_good);
  Failure failure(EIO, R"(part {} of the region "{}" has no copy that is intact)", part,
                  region.manifest.name());
  for (const Region::Copy& copy : copies) {
    try {
      if (is_right(*survey.nodes[copy.node].client)) return;
    } catch (const Failure& refusal) {
      failure = refusal;
    }
  }
  throw Failure(failure);
}

bool has_hash(const NodeClient& node, const Region& region, std::uint32_t part,
              std::string_view bytes, std::string_view hash) {
  if (Sha256::of(bytes) == hash) return true;
  node.attempt(&Calls::Check, part_request(region.manifest.id(), part));
  return false;
}

}  // namespace

std::string read_part(const Survey& survey, const Region& region, std::uint32_t part,
                      const Asker& asker) {
  const std::string_view hash = hash_of_part(region.manifest, part);
  std::string best;
  try_copies(survey, region, part, [&](const NodeClient& node) {
    std::string bytes = read_from(node, region, part, Bytes{}, asker);
    const bool is_intact = has_hash(node, region, part, bytes, hash);
    if (is_intact || best.empty()) {
      best = std::move(bytes);
      return is_intact;
    }
    mend(best, bytes, region.layout(part), survey.key.value().secret_of(region.manifest.id()));
    return Sha256::of(best) == hash;
  });
  return best;
}

std::vector<Tag> read_tags(const Survey& survey, const Region& region, std::uint32_t part,
                           const Asker& asker) {
  const PartLayout layout = region.layout(part);
  std::vector<Tag> tags(layout.pages.count);
  try_copies(survey, region, part, [&](const NodeClient& node) {
    const std::string bytes = read_from(node, region, part, layout.tags_start(), asker);
    std::memcpy(tags.data(), bytes.data(), bytes.size());
    return has_hash(node, region, part, bytes, hash_of_tags(region.manifest, part));
  });
  return tags;
}

std::string read_plain(const Survey& survey, const Region& region, std::uint32_t part,
                       const Asker& asker) {
  const PartLayout layout = region.layout(part);
  std::string bytes = read_part(survey, region, part, asker);
  store::RegionCipher cipher(survey.key.value().secret_of(region.manifest.id()));
  for (Pages page; page < layout.pages; page += Pages{1}) {
    if (!open_page(cipher, layout, bytes, page, &bytes[to_bytes(page).count])) {
      throw Failure(EIO, R"(the region "{}" was written wrongly)", region.manifest.name());
    }
  }
  bytes.resize(std::min(layout.tags_start(), region.size() - to_bytes(layout.first)).count);
  return bytes;
}

void write_to_part(const NodeClient& node, const std::string& id, std::uint32_t part, Bytes offset,
                   std::string_view bytes) {
  v1::WriteRequest request;
  request.set_id(id);
  request.set_part(part);
  for (std::size_t done = 0; done < bytes.size(); done += kLargestPiece.count) {
    request.set_offset(offset.count + done);
    request.mutable_content()->assign(bytes.substr(done, kLargestPiece.count));
    node.call(&Calls::Write, request);
  }
}

}  // namespace far::shared
