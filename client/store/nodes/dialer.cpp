#include "client/store/nodes/dialer.h"

namespace far::store {

using transport::Link;

std::optional<CopyIndex> copy_for_key(SlabTable& slabs, const Call& call) {
  const Slab& slab = slabs[call.slab];
  for (const CopyIndex copy : slab.copies) {
    if (slab.copy(copy).key.id == call.slab_ids.front()) return copy;
  }
  return std::nullopt;
}

Dialer::Dialer(SlabTable& slabs, Call key_call, transport::Kind kind, std::unique_ptr<Link> link,
               Instant deadline)
    : slabs_(slabs),
      key_call_(std::move(key_call)),
      kind_(kind),
      link_(std::move(link)),
      deadline_(deadline) {
  if (kind_ == transport::Kind::rdma) {
    for (const Slab& slab : slabs_.all()) {
      for (const CopyIndex copy : slab.copies) {
        if (slab.copy(copy).node == key_call_.node) SlabTable::forget_rdma_key(slab, copy);
      }
    }
  }
}

Instant Dialer::due() const {
  return seen_ == Link::State::connecting ? deadline_ : Instant::max();
}

bool Dialer::advance(ControlPlane& control, Instant now) {
  seen_ = link_->state();
  if (seen_ == Link::State::broken) failure_ = link_->failure();
  if (now >= due()) failure_ = "connecting timed out";
  if (seen_ != Link::State::up || !failure_.empty()) return false;
  if (kind_ == transport::Kind::tcp) return true;

  while (awaited_ < kMostAwaited) {
    // Slabs may have been leased since the last look.
    if (keyless_.empty() && awaited_ == 0) find_keyless();
    if (keyless_.empty()) break;
    Call call = keyless_.back();
    keyless_.pop_back();
    if (!copy_for_key(slabs_, call)) continue;
    control.send(std::move(call));
    ++awaited_;
  }
  return awaited_ == 0;
}

void Dialer::find_keyless() {
  for (const Slab& slab : slabs_.all()) {
    for (const CopyIndex copy : slab.copies) {
      const CopyRecord& record = slab.copy(copy);
      if (record.node != key_call_.node || record.has_rdma_key != 0) continue;
      Call& call = keyless_.emplace_back(key_call_);
      call.slab = slab.index;
      call.slab_ids = {record.key.id};
    }
  }
}

void Dialer::on_key(const Reply& reply) {
  if (reply.call.epoch != key_call_.epoch) return;
  --awaited_;
  const std::optional<CopyIndex> copy = copy_for_key(slabs_, reply.call);
  if (!copy) return;
  if (reply.ok()) return SlabTable::set_rdma_key(slabs_[reply.call.slab], *copy, reply.key);
  failure_ = reply.problem.empty() ? "the node gave no key for a slab" : reply.problem;
}

}  // namespace far::store
