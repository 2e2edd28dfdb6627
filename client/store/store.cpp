#include "client/store/store.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/text.h"

namespace far::store {
namespace {

using namespace std::chrono_literals;

constexpr Bytes kRebuildStaging = to_bytes(Rebuilder::kStep);

const StoreOptions& checked(const StoreOptions& options) {
  if (options.memnodes.empty()) throw Error("no memory node is named; give --memnode HOST:PORT");
  for (const std::string& name : options.memnodes) HostPort::parse(name);
  if (options.replicas > kMostReplicas) {
    throw Error("--replicas {} is not from 1 to {}", options.replicas, kMostReplicas);
  }
  if (std::ranges::count(placement_names(), options.placement) == 0) {
    throw Error(R"(there is no placement "{}"; use one of: {})", printable(options.placement),
                fmt::join(placement_names(), ", "));
  }
  for (const auto& [what, size] :
       {std::pair("slab", options.slab_size), std::pair("write buffer", options.write_buffer)}) {
    if (!std::has_single_bit(size.count) || size < to_bytes(kChunkPages) ||
        size > StoreOptions::kLargestPart) {
      throw Error("a {} of {} is not a power of two from {} to {}", what, format_size(size),
                  format_size(to_bytes(kChunkPages)), format_size(StoreOptions::kLargestPart));
    }
  }
  if (is_common_pool(options.pools, options.reserved_pool)) {
    throw Error("--reserved-pool {} is also a --pool, which is for every job; name another",
                options.reserved_pool);
  }
  if (options.outage_limit <= Duration{} || options.tier_epoch <= Duration{}) {
    throw Error("the outage limit and the tiering epoch must be longer than zero");
  }
  return options;
}

transport::Operation read_for(Urgency urgency) {
  return urgency == Urgency::demand ? transport::Operation::demand_read
                                    : transport::Operation::prefetch_read;
}

}  // namespace

Store::Store(const StoreOptions& options, Environment environment)
    : options_(checked(options)),
      control_(std::move(environment.control)),
      movers_(std::move(environment.movers)),
      state_(options_, environment.random),
      codec_(state_, environment.random, movers_->count()),
      line_codec_(state_, codec_),
      slabs_(state_, codec_),
      buffer_(state_, slabs_),
      staging_(Mapping::anonymous(kRebuildStaging + to_bytes(Pages{Writer::kLargestBatch}))),
      drivers_(options_.transport, environment.make_driver, *movers_, buffer_.memory(),
               staging_.bytes()),
      context_{options_, *control_, drivers_, slabs_, environment.now},
      nodes_(context_, state_, environment.random),
      reader_(context_, nodes_, buffer_, *movers_),
      line_reader_(slabs_, nodes_, buffer_, line_codec_, reader_),
      writer_(slabs_, nodes_, buffer_, *movers_, staging_.bytes().subspan(kRebuildStaging.count)),
      tagger_(slabs_, line_codec_, buffer_, writer_),
      rebuilder_(context_, nodes_, reader_, staging_.bytes().first(kRebuildStaging.count)),
      leases_(context_, state_, nodes_, environment.random()),
      supply_(context_, nodes_, leases_, Pool::common),
      reserved_supply_(context_, nodes_, leases_, Pool::reserved),
      borrower_(context_, state_, nodes_, leases_),
      replicator_(context_, nodes_, leases_, supply_, rebuilder_, borrower_),
      tiering_(context_, nodes_, leases_),
      descriptors_{control_->descriptor(), movers_->descriptor()},
      next_tick_(environment.now),
      had_slabs_(std::ranges::any_of(slabs_.all(), &Slab::live)) {
  for (const transport::Driver* driver : drivers_.all())
    descriptors_.push_back(driver->descriptor());
  drop_damaged_buffers();
  if (options_.encryption == Encryption::always) codec_.start_sealing();
}

Store::~Store() {
  // What they have been given still uses the parts.
  for (std::size_t index = 0; index < movers_->count(); ++index) {
    movers_->call(movers_->pick(index), [] {});
  }
}

void Store::drop_damaged_buffers() {
  Pages damaged;
  for (BufferIndex buffer = 0; buffer < buffer_.capacity().count; ++buffer) {
    const Slot slot = buffer_.slot(buffer);
    if (slot == Slot::none || codec_.is_intact(slot, buffer_.page(buffer))) continue;
    buffer_.remove(buffer);
    damaged += Pages{1};
  }
  if (damaged > Pages{}) {
    log::error("{} buffered pages in {} are damaged, and are lost unless a node has them",
               damaged.count, options_.state_dir.string());
  }
}

void Store::warn_of_exposed_pages() {
  if (!codec_.is_sealing() || nodes_.starting() || std::exchange(warned_of_exposed_, true)) return;
  Pages exposed;
  for (const Slab& slab : slabs_.all()) {
    if ((slab.complete & nodes_.copies(slab, &Node::needs_seals)).empty()) continue;
    for (std::uint32_t offset = 0; offset < slab.references.size(); ++offset) {
      if (slab.references[offset] > 0 && !codec_.is_sealed(slabs_.slot_at(slab, offset))) {
        exposed += Pages{1};
      }
    }
  }
  if (exposed == Pages{}) return;
  log::warning("{} left unencrypted, and stays so on its nodes until it leaves again",
               format_size(to_bytes(exposed)));
}

void Store::finish_recovery() {
  if (!std::exchange(recovering_, false)) return;
  if (options_.encryption == Encryption::never && state_.keyring().last_nonce > 0 &&
      slabs_.used() > Pages{}) {
    log::warning(
        "this fard has --no-encrypt and an earlier one had not: from now on, the pages of running "
        "programs leave unencrypted");
  }
  for (BufferIndex buffer = 0; buffer < buffer_.capacity().count; ++buffer) {
    if (buffer_.slot(buffer) != Slot::none) writer_.add(buffer);
  }
  tick();
}

Digest Store::digest(Slot slot) const {
  // Writing it afresh is how its plain copies come to be freed.
  if (codec_.is_sealing() && codec_.was_stored_plain(slot)) return {};
  const Slab& slab = slabs_.slab_of(slot);
  const bool has_copy =
      !(slab.complete & nodes_.usable_copies(slab)).empty() || buffer_.find(slot) != nullptr;
  return has_copy ? slabs_.digest(slot) : Digest{};
}

bool Store::holds(Slot slot, const std::byte* page) {
  const Digest held = digest(slot);
  return held != Digest{} && codec_.keys().digest_of(page, held.key) == held;
}

Pages Store::borrowed_by(std::uint32_t user) const {
  return slabs_.slab_pages() * std::ranges::count_if(slabs_.all(), [&](const Slab& slab) {
           return slab.is_borrowed && slab.record->origin.asker.user == user;
         });
}

NodeStore::Loan Store::loan_of(Slot slot) const {
  const Slab& slab = slabs_.slab_of(slot);
  if (slab.touched || slab.awaits_loan) return Loan::awaited;
  return slab.copies.empty() ? Loan::refused : Loan::granted;
}

std::optional<SealedPage> Store::locate(Slot slot) const {
  if (!slabs_.is_valid(slot) || !state_.has_seals()) return std::nullopt;
  const Seal& seal = state_.seal(slot);
  if (!seal.is_for_offload()) return std::nullopt;
  return SealedPage{
      slabs_.index_of(slot),        slabs_.offset_of(slot), seal.key_id, seal.nonce, seal.tag,
      buffer_.find(slot) != nullptr};
}

std::vector<OffloadSite> Store::sites_of(const SealedPage& page) const {
  const Slab& slab = slabs_.all()[page.slab];
  std::vector<OffloadSite> sites;
  for (const CopyIndex copy : (slab.complete & nodes_.usable_copies(slab)) - slab.leaving) {
    OffloadSite site = nodes_.holder(slab, copy).offload_site();
    site.slab_id = slab.copy(copy).key.id;
    if (site.runners > 0) sites.push_back(std::move(site));
  }
  return sites;
}

void Store::fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
                  Urgency urgency) {
  reader_.fetch(tag, slots, target, read_for(urgency));
  rebuilder_.note_programs_served();
}

void Store::fetch_lines(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
                        Urgency urgency) {
  for (LineRead& read : lines) read.bytes = nullptr;
  if (!state_.has_links() || !is_short_line(line))
    return reader_.add_result({.tag = tag, .ok = true});
  if (lines.size() > kMostLines || (line + kLineTag) * lines.size() > kMostLineBytes) {
    throw Error("the store was asked for {} lines of {} at once", lines.size(), format_size(line));
  }
  line_reader_.fetch(tag, lines, line, target, read_for(urgency));
  rebuilder_.note_programs_served();
}

std::size_t Store::poll(Instant now, std::span<FetchResult> results) {
  context_.now = now;
  writer_.send();
  if (now >= rebuilder_.due()) rebuilder_.advance();
  movers_->poll();
  poll_drivers();
  if (now >= next_tick_ || needs_tick()) tick();
  if (busy()) next_tick_ = std::min(next_tick_, now + Watchdog::kCheckInterval);
  return reader_.take_results(results);
}

void Store::poll_drivers() {
  for (transport::Driver* driver : drivers_.all()) {
    const std::size_t count = driver->poll(completions_);
    const bool is_tcp = driver == drivers_.get(transport::Kind::tcp);
    for (const auto& completion : std::span(completions_).first(count)) {
      complete(completion, is_tcp ? transport::Kind::tcp : transport::Kind::rdma);
    }
  }
}

void Store::complete(const transport::Completion& completion, transport::Kind over) {
  const auto request_tag = std::bit_cast<RequestTag>(completion.tag);
  nodes_[request_tag.node].on_completion(request_tag, over, completion.status);
  switch (request_tag.sender) {
    case RequestTag::Sender::reader:
      return reader_.on_completion(request_tag, completion.status.ok());
    case RequestTag::Sender::line_reader:
      return line_reader_.on_completion(request_tag, completion.status.ok());
    case RequestTag::Sender::writer:
      return writer_.on_completion(request_tag, completion.status.ok());
    case RequestTag::Sender::rebuilder:
      return rebuilder_.on_completion(request_tag, completion.status.ok());
  }
}

bool Store::needs_tick() const {
  return context_.nodes.has_changed() || control_->has_replies() ||
         std::ranges::any_of(nodes_.all(), &Node::needs_tick) ||
         (!recovering_ &&
          (slabs_.any_touched() || supply_.needs_tick() || reserved_supply_.needs_tick()));
}

void Store::take_replies() {
  for (const Reply& reply : control_->take_replies()) {
    if (reply.call.kind == Call::Kind::resolve) {
      nodes_.on_resolved(reply);
    } else if (Node* node = nodes_.caller(reply.call)) {
      const bool is_final = node->on_reply(reply);
      if (is_final && reply.call.kind == Call::Kind::lease) leases_.on_reply(reply);
      if (is_final && reply.call.kind == Call::Kind::borrow) borrower_.on_reply(reply);
    }
  }
}

void Store::tick() {
  if (control_->has_replies()) take_replies();
  next_tick_ = nodes_.tick();
  const auto due = [&](Instant when) { next_tick_ = std::min(next_tick_, when); };
  const bool nodes_changed = context_.nodes.take_change();
  if (!recovering_) {
    warn_of_exposed_pages();
    leases_.mark_overdue();
    borrower_.wake_waiting();
    due(replicator_.tick(nodes_changed));
    due(borrower_.next_due());
    due(tiering_.tick());
    due(supply_.tick());
    if (!options_.reserved_pool.empty()) due(reserved_supply_.tick());
    due(leases_.next_due());
    writer_.retry_stranded();
  }
  due(reader_.tick());
  for (Node* node : nodes_.all()) node->send_releases();
}

bool Store::prepare_to_sleep() {
  if (reader_.has_results() || writer_.can_send() || needs_tick()) return false;
  return std::ranges::all_of(drivers_.all(), &transport::Driver::prepare_to_sleep) &&
         movers_->prepare_to_sleep();
}

bool Store::busy() const {
  return movers_->busy() || std::ranges::any_of(nodes_.all(), &Node::busy);
}

void Store::close() {
  for (Node* node : nodes_.all()) node->close();
  std::ranges::fill(state_.buffer_slots(), Slot::none);
  order_stores();
  for (Slab& slab : slabs_.all()) {
    for (const CopyIndex copy : slab.copies) slabs_.drop_copy(slab, copy);
    if (slab.live()) slabs_.remove(slab);
  }
  control_->settle(2s);
}

}  // namespace far::store
