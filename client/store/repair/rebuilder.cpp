#include "client/store/repair/rebuilder.h"

namespace far::store {

using namespace std::chrono_literals;

Rebuilder::Rebuilder(NodeContext& context, NodeSet& nodes, Reader& reader,
                     std::span<std::byte> staging)
    : context_(context), slabs_(context.slabs), nodes_(nodes), reader_(reader), staging_(staging) {}

CopySet Rebuilder::targets(const Slab& slab) const {
  return nodes_.usable_copies(slab) - slab.complete - slab.leaving -
         nodes_.copies(slab, &Node::draining);
}

void Rebuilder::request(const Slab& slab) {
  const bool hopeless =
      unreachable(slab) > Pages{} && (targets(slab) - gaps_[slab.index].tried).empty();
  if (&slab != slab_ && !hopeless) queue_.insert(slab.index);
}

void Rebuilder::forget_failures() {
  gaps_.clear();
  nodes_changed_ = true;
}

Pages Rebuilder::unreachable(const Slab& slab) const {
  const auto gap = gaps_.find(slab.index);
  // Once the page that stood in the way is freed, another try is worth it.
  if (gap == gaps_.end() || slab.references[gap->second.first_offset] == 0) return {};
  return gap->second.size;
}

Instant Rebuilder::due() const {
  if (reader_.has_rebuild_outcome()) return context_.now;
  return backlog() > 0 && slots_.empty() ? next_step_ : Instant::max();
}

void Rebuilder::advance() {
  if (const auto outcome = reader_.take_rebuild_outcome()) return write_step(*outcome);
  if (slab_ == nullptr) begin_slab();
  read_step();
}

void Rebuilder::begin_slab() {
  slab_ = &slabs_[queue_.extract(queue_.begin()).value()];
  slab_->filling = targets(*slab_);
  offset_ = 0;
  gap_ = {.tried = slab_->filling};
  nodes_changed_ = false;
  forget_failure(*slab_);
}

void Rebuilder::end_slab() {
  if (gap_.size > Pages{}) {
    if (!nodes_changed_) gaps_[slab_->index] = gap_;
    slab_->filling = {};
  }
  slabs_.finish_filling(*std::exchange(slab_, nullptr));
}

/// The copies then stay partial, but get the other pages, which a fetch can find there.
void Rebuilder::note_gap() {
  std::size_t missed = 0;
  for (std::size_t position = 0; position < slots_.size(); ++position) {
    if (reader_.rebuild_outcome_of(position) != Reader::Outcome::unreachable) continue;
    if (gap_.size == Pages{}) gap_.first_offset = slabs_.offset_of(slots_[position]);
    gap_.size += Pages{1};
    ++missed;
  }
  if (missed < kStep.count) return;
  // This is no damaged page: the source is away.
  gap_.size = Pages{slab_->used};
  slab_->filling = {};
}

void Rebuilder::read_step() {
  // Slots that are taken behind the cursor reach the filling copies as any write does.
  for (;
       !slab_->filling.empty() && offset_ < slab_->references.size() && slots_.size() < kStep.count;
       ++offset_) {
    const Slot slot = slabs_.slot_at(*slab_, offset_);
    if (slab_->references[offset_] == 0 || slabs_.is_lost(slot)) continue;
    slabs_.retain(slot);
    slots_.push_back(slot);
  }
  if (slots_.empty()) return end_slab();
  reader_.fetch(Reader::kRebuildTag, slots_, staging_.data(), transport::Operation::prefetch_read);
}

void Rebuilder::write_step(Reader::Outcome outcome) {
  if (outcome == Reader::Outcome::unreachable) note_gap();
  if (!(slab_->filling & nodes_.copies(*slab_, &Node::needs_seals)).empty()) {
    for (std::size_t position = 0; position < slots_.size(); ++position) {
      if (reader_.rebuild_outcome_of(position) != Reader::Outcome::good) continue;
      slabs_.codec().conceal(slots_[position], &staging_[position * kPageSize]);
    }
  }
  for (const CopyIndex copy : slab_->filling) {
    extents_.clear();
    for (std::size_t position = 0; position < slots_.size(); ++position) {
      if (reader_.rebuild_outcome_of(position) != Reader::Outcome::good) continue;
      append_page(extents_, slab_->copy(copy).key, slabs_.offset_of(slots_[position]),
                  &staging_[position * kPageSize]);
    }
    if (extents_.empty()) break;
    const RequestTag request_tag{.sender = RequestTag::Sender::rebuilder,
                                 .operation = transport::Operation::write,
                                 .detail = copy};
    if (!slab_->leaving.has(copy) && nodes_.holder(*slab_, copy).submit(request_tag, extents_)) {
      ++writes_;
      ++slab_->in_flight[copy];
    } else {
      slabs_.spoil(*slab_, copy);
    }
  }
  if (writes_ == 0) end_step();
}

void Rebuilder::on_completion(RequestTag request_tag, bool ok) {
  const auto copy = static_cast<CopyIndex>(request_tag.detail);
  slabs_.end_request(*slab_, copy);
  if (ok) {
    copied_ += Pages{slots_.size()};
  } else {
    slabs_.spoil(*slab_, copy);
  }
  if (--writes_ == 0) end_step();
}

void Rebuilder::end_step() {
  for (const Slot slot : slots_) slabs_.release(slot);
  slots_.clear();
  // Programs come first, but cannot hold a rebuild up for ever.
  const bool programs_active = std::exchange(served_programs_, false);
  next_step_ = context_.now + (programs_active ? 2ms : 0ms);
}

}  // namespace far::store
