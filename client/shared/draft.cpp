#include "client/shared/draft.h"

#include <openssl/rand.h>

#include "base/text.h"
#include "client/shared/parts.h"

namespace far::shared {
namespace {

[[noreturn]] void refuse_taken(const v1::Manifest& manifest) {
  throw Failure(EEXIST, R"(the name "{}" is taken; choose another, or remove that region)",
                manifest.name());
}

}  // namespace

v1::Manifest Draft::completed(v1::Manifest manifest, const Survey& survey) {
  survey.require_a_node();
  RegionId id;
  openssl::require(RAND_bytes(id.data(), sizeof id) == 1, "make an id");
  manifest.set_version(kFormat);
  manifest.set_id(id.data(), id.size());
  manifest.set_created(
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
  manifest.set_owner_host(
      std::ranges::find_if(survey.nodes, &Member::has_answered)->listing->host());
  try {
    return parse_manifest(manifest.SerializeAsString());
  } catch (const Error& mistake) {
    throw Failure(size_of(manifest) > kLargestRegion ? EFBIG : EINVAL, "{}", mistake.what());
  }
}

Draft::Draft(Survey survey, const ShareKey& key, v1::Manifest manifest)
    : key_(key),
      manifest_(completed(std::move(manifest), survey)),
      cipher_(key.secret_of(manifest_.id())) {
  const auto has_name = [&](const auto& entry) {
    return !entry.second.is_removed && entry.second.manifest.name() == manifest_.name();
  };
  if (std::ranges::any_of(survey.contents->regions, has_name) ||
      survey.contents->closed_names.contains(manifest_.name())) {
    refuse_taken(manifest_);
  }
  place(survey);
  try {
    stage(true);
  } catch (const Failure&) {
    abandon();
    throw;
  }
}

Draft::~Draft() {
  if (!is_sealed_) abandon();
}

void Draft::abandon() const {
  for (const auto& [identity, stage] : stages_) {
    // Sealing may have begun.
    is_draft(manifest_) ? stage.node->attempt(&Calls::Abort, part_request(manifest_.id()))
                        : stage.node->attempt(&Calls::Remove, removal_of(manifest_, key_));
  }
}

void Draft::place(Survey& survey) {
  for (const Member& node : survey.nodes) {
    if (node.has_answered()) stages_[node.status.identity].node = node.client;
  }
  // As with pages, a node that is down holds nothing up: the part gets its copy later.
  const std::size_t copies =
      std::clamp<std::size_t>(survey.candidates_with({}).size(), 1, survey.replicas_of(manifest_));
  Bytes free;
  for (const Candidate& node : survey.candidates_with({})) free += node.free;
  for (std::uint32_t part = 0; part < count_parts(size_of(manifest_)); ++part) {
    const Bytes room = PartLayout(size_of(manifest_), part).room();
    std::vector<const NodeClient*>& holders = holders_.emplace_back();
    for (std::vector<Candidate> chosen; chosen.size() < copies;) {
      const std::optional<Candidate> next =
          place_copy(by_rendezvous(seed_of(manifest_, part)), survey.candidates_with(room), chosen);
      if (!next) {
        throw Failure(ENOSPC,
                      "the pool has no room for {} of {}: its nodes have {} free for this host; "
                      "add a node, or remove a region",
                      copies == 1 ? "one copy" : fmt::format("{} copies", copies),
                      format_size(size_of(manifest_)), format_size(free));
      }
      chosen.push_back(*next);
      survey.nodes[next->node].free -= room;
      stages_[next->identity].parts.push_back(part);
      holders.push_back(survey.nodes[next->node].client.get());
    }
  }
}

template <typename Call>
void Draft::on_each_node(Call call) {
  for (auto next = stages_.begin(); next != stages_.end();) {
    try {
      call(next->second);
      ++next;
    } catch (const Failure& failure) {
      if (failure.code == EEXIST) refuse_taken(manifest_);
      if (!next->second.parts.empty()) throw;
      next = stages_.erase(next);
    }
  }
}

void Draft::stage(bool with_parts) {
  on_each_node([&](const Stage& stage) {
    v1::StageRequest request;
    request.mutable_manifest()->set_manifest(manifest_.SerializeAsString());
    if (with_parts) request.mutable_parts()->Add(stage.parts.begin(), stage.parts.end());
    request.set_is_renewal(!with_parts);
    stage.node->call(&Calls::Stage, request);
  });
  last_touched_ = Clock::now();
}

void Draft::keep_alive() {
  if (Clock::now() - last_touched_ > std::chrono::seconds(2)) stage(false);
}

void Draft::append(std::string_view bytes) {
  const Bytes size = size_of(manifest_);
  if (Bytes{bytes.size()} > size - appended_) {
    throw Failure(EINVAL, "more was written than the region's {} bytes", size.count);
  }
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kLargestPiece.count - buffer_.size());
    buffer_ += piece;
    appended_ += Bytes{piece.size()};
    bytes.remove_prefix(piece.size());
    if (buffer_.size() == kLargestPiece.count || appended_ == size) flush();
  }
}

void Draft::flush() {
  static_assert(to_bytes(kPartPages).count % kLargestPiece.count == 0);
  buffer_.resize(to_bytes(to_pages(Bytes{buffer_.size()})).count);
  for (std::size_t offset = 0; offset < buffer_.size(); offset += kPageSize) {
    const Tag tag = cipher_.seal_next(reinterpret_cast<std::byte*>(&buffer_[offset]));
    tags_.append(tag.begin(), tag.end());
  }
  send(buffer_);
  buffer_.clear();
  if (sent_of_part_ < PartLayout(size_of(manifest_), part_).tags_start()) return;
  send(tags_);
  hashes_ += std::exchange(part_hash_, {}).finish() + Sha256::of(std::exchange(tags_, {}));
  sent_of_part_ = {};
  ++part_;
}

void Draft::send(std::string_view bytes) {
  part_hash_.add(bytes);
  for (const NodeClient* node : holders_[part_])
    write_to_part(*node, manifest_.id(), part_, sent_of_part_, bytes);
  sent_of_part_ += Bytes{bytes.size()};
}

void Draft::seal() {
  if (appended_ != size_of(manifest_)) {
    throw Failure(EINVAL, "only {} of the region's {} bytes were written", appended_.count,
                  manifest_.size_bytes());
  }
  manifest_.set_hashes(hashes_);
  v1::SignedManifest sealed;
  sealed.set_manifest(manifest_.SerializeAsString());
  sealed.set_signature(key_.sign_manifest(sealed.manifest()));
  on_each_node([&](const Stage& stage) { stage.node->call(&Calls::Seal, sealed); });
  is_sealed_ = true;
}

}  // namespace far::shared
