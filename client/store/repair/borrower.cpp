#include "client/store/repair/borrower.h"

#include "base/error.h"

namespace far::store {

std::vector<SlotRun> Borrower::borrow(Origin origin, std::span<const shared::Tag> tags, KeyId key) {
  slabs_.codec().prepare_for_seals();
  // All first, since a slab with no slot in use goes again by itself.
  std::vector<Slab*> made;
  for (Pages rest = origin.size; rest > Pages{}; rest -= origin.size) {
    origin.size = std::min(rest, slabs_.slab_pages());
    made.push_back(require(slabs_.create(Pool::common, &origin), "grow fard's state directory"));
    origin.first += origin.size;
  }
  std::vector<SlotRun> runs;
  const shared::Tag* tag = tags.data();
  for (const Slab* slab : made) {
    const Origin& own = slab->record->origin;
    for (std::uint32_t offset = 0; offset < own.size.count; ++offset) {
      const Slot slot = slabs_.slot_at(*slab, offset);
      slabs_.claim(slot);
      slabs_.codec().borrow(
          slot, RegionCipher::seal_of(own.secret, own.first + Pages{offset}, *tag++), key);
    }
    runs.push_back({slabs_.slot_at(*slab, 0), own.size});
  }
  return runs;
}

void Borrower::set_holders(std::shared_ptr<const RegionHolders> holders) {
  holders_ = std::move(holders);
  for (Slab& slab : slabs_.all()) {
    if (slab.is_borrowed) slabs_.touch(slab);
  }
}

std::span<const PartHolder> Borrower::holders_of(const Slab& slab) const {
  const Origin& origin = slab.record->origin;
  const auto region = holders_->parts.find(origin.region);
  const std::size_t part = origin.first.count / shared::kPartPages.count;
  if (region == holders_->parts.end() || part >= region->second.size()) return {};
  return region->second[part];
}

void Borrower::tend(Slab& slab) {
  const auto first_asked = asked_.lower_bound({slab.index, 0});
  slab.awaits_loan = first_asked != asked_.end() && first_asked->first == slab.index;
  if (slab.used == 0) {
    if (slab.awaits_loan) return;
    paused_.erase(paused_.lower_bound({slab.index, 0}), paused_.lower_bound({slab.index + 1, 0}));
    return leases_.give_back(slab);
  }
  CopySet wanted;
  bool has_all = true;
  for (const PartHolder& holder : holders_of(slab)) {
    const auto node = std::ranges::find(nodes_.all(), holder.address, &Node::address);
    if (node == nodes_.all().end()) continue;
    const CopySet there = nodes_.copies(slab, [&](const Node& any) { return &any == *node; });
    const CopySet sound = there & slab.complete;
    // One that gave a wrong page still has the others, and stays until the node has a better one.
    for (const CopyIndex copy : sound.empty() ? there : sound) wanted.add(copy);
    has_all = has_all && !there.empty() && (*node)->usable();
    if (there.empty() || (sound.empty() && holder.is_good)) ask(slab, **node, !there.empty());
  }
  if (slab.copies.size() == kMostCopies && !holders_of(slab).empty())
    return give_back(slab, slab.copies - wanted);
  // One that is away may come back with the only good copy.
  const CopySet unknown = nodes_.copies(slab, [&](const Node& node) {
    return !holders_->answered.contains(node.address()) &&
           node.outage() < context_.options.outage_limit;
  });
  give_back(slab, has_all && !wanted.empty() ? slab.copies - wanted - unknown : CopySet{});
}

void Borrower::give_back(Slab& slab, CopySet copies) {
  slab.leaving = copies;
  for (const CopyIndex copy : copies) {
    if (slab.in_flight[copy] == 0) leases_.give_back(slab, copy);
  }
}

void Borrower::ask(Slab& slab, Node& node, bool check) {
  const Loan loan{slab.index, node.index()};
  if (!node.usable() || asked_.contains(loan) || paused_.contains(loan)) return;
  slab.awaits_loan = true;
  if (asked_.size() >= kMostAsked) {
    queued_.insert(slab.index);
    return;
  }
  asked_.insert(loan);
  node.borrow(slab, state_.new_slab_id(), check);
}

void Borrower::on_reply(const Reply& reply) {
  const Call& call = reply.call;
  Slab& slab = slabs_[call.slab];
  Node& node = nodes_[call.node];
  asked_.erase({call.slab, call.node});
  node.end_borrowing();
  slabs_.touch(slab);
  // Once the connection has been given up, the next one may not have seen this loan on the node.
  const bool is_taken =
      reply.ok() && call.attempt == node.attempt() && slab.copies.size() < kMostCopies;
  if (is_taken) {
    slabs_.add_copy(slab, call.node, reply.key, call.rdma);
  } else if (reply.outcome != Reply::Outcome::refused) {
    node.release(call.slab_ids.front());
  }
  if (is_taken && !call.check) return;
  if (paused_.empty()) pause_ends_ = context_.now + kPause;
  paused_.insert({call.slab, call.node});
}

void Borrower::wake_waiting() {
  for (std::size_t room = kMostAsked - asked_.size(); room > 0 && !queued_.empty(); --room)
    slabs_.touch(slabs_[queued_.extract(queued_.begin()).value()]);
  if (context_.now < pause_ends_) return;
  for (const auto& [slab, node] : std::exchange(paused_, {})) slabs_.touch(slabs_[slab]);
}

Instant Borrower::next_due() const {
  if (!queued_.empty() && asked_.size() < kMostAsked) return context_.now;
  return paused_.empty() ? Instant::max() : pause_ends_;
}

}  // namespace far::store
