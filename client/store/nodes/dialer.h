#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/store/nodes/control_plane.h"
#include "client/store/slots/slab_table.h"

namespace far::store {

/// Makes one new link ready to carry a node's pages: connected and, for RDMA, with a key for each
/// of the node's slabs. It asks for every key anew, as the node may have changed devices. A link of
/// the other kind may be in use meanwhile.
class Dialer {
 public:
  /// `key_call` names the node, the session and the link's epoch.
  Dialer(SlabTable& slabs, Call key_call, transport::Kind kind,
         std::unique_ptr<transport::Link> link, Instant deadline);

  transport::Kind kind() const { return kind_; }
  /// Why it has failed; empty if it has not.
  const std::string& failure() const { return failure_; }
  bool needs_advance() const { return link_->state() != seen_; }
  Instant due() const;

  /// Returns whether the link is ready for the slabs that there are now.
  bool advance(ControlPlane& control, Instant now);
  void on_key(const Reply& reply);
  std::unique_ptr<transport::Link> take_link() { return std::move(link_); }

 private:
  /// A node registers one slab at a time, and the renewals of all its hosts wait meanwhile.
  static constexpr std::size_t kMostAwaited = 8;

  void find_keyless();

  SlabTable& slabs_;
  Call key_call_;
  transport::Kind kind_;
  std::unique_ptr<transport::Link> link_;
  Instant deadline_;
  transport::Link::State seen_ = transport::Link::State::connecting;
  std::string failure_;
  std::vector<Call> keyless_;
  std::size_t awaited_ = 0;
};

/// The copy that a call for a key is about, unless it has been given back since.
std::optional<CopyIndex> copy_for_key(SlabTable& slabs, const Call& call);

}  // namespace far::store
