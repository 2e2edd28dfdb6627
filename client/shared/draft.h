#pragma once

#include "client/shared/survey.h"
#include "client/store/slots/page_cipher.h"

namespace far::shared {

/// A region that is being filled. Unless it was sealed, nothing is left of it when this ends. Each
/// call throws Failure, after which only destruction may follow.
class Draft {
 public:
  /// `manifest` has its name, size, replicas and readers, and its owner but for the host. This
  /// claims the name, and all the room.
  Draft(Survey survey, const ShareKey& key, v1::Manifest manifest);
  Draft(Draft&&) = delete;
  ~Draft();

  void append(std::string_view bytes);
  /// Call it every second or so.
  void keep_alive();
  void seal();

 private:
  struct Stage {
    std::shared_ptr<const NodeClient> node;
    std::vector<std::uint32_t> parts;
  };

  static v1::Manifest completed(v1::Manifest manifest, const Survey& survey);
  void place(Survey& survey);
  /// A node that has no part may fail, unless it says that the name is taken.
  template <typename Call>
  void on_each_node(Call call);
  void stage(bool with_parts);
  void flush();
  void send(std::string_view bytes);
  void abandon() const;

  ShareKey key_;
  v1::Manifest manifest_;
  store::RegionCipher cipher_;
  /// In the order of the nodes' identities, so that the first decides between two writers.
  std::map<std::uint64_t, Stage> stages_;
  /// By part.
  std::vector<std::vector<const NodeClient*>> holders_;
  Instant last_touched_;

  Bytes appended_;
  std::string buffer_;
  std::uint32_t part_ = 0;
  Bytes sent_of_part_;
  Sha256 part_hash_;
  std::string tags_;
  std::string hashes_;
  bool is_sealed_ = false;
};

}  // namespace far::shared
