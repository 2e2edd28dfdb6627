#include "client/store/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/text.h"

namespace far::store {
namespace {

using namespace std::chrono_literals;

/// So much of the write buffer is kept for the reserved pool, through an outage of the others.
constexpr std::uint64_t kReservedShare = 4;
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

std::vector<Node*> called(std::vector<Node*> nodes, std::string_view name) {
  std::erase_if(nodes, [&](const Node* node) {
    return name.empty() || (node->address() != name && node->name != name);
  });
  return nodes;
}

transport::Operation read_for(Urgency urgency) {
  return urgency == Urgency::demand ? transport::Operation::demand_read
                                    : transport::Operation::prefetch_read;
}

std::string no_such(std::string_view node) {
  return fmt::format("there is no node {}; far status lists them", printable(node));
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
      replicator_(context_, nodes_, leases_, supply_, rebuilder_),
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
  if (options_.encryption == Encryption::never && state_.has_seals() && slabs_.used() > Pages{}) {
    log::warning(
        "this fard has --no-encrypt and an earlier one had not: from now on, the pages of running "
        "programs leave unencrypted");
  }
  for (BufferIndex buffer = 0; buffer < buffer_.capacity().count; ++buffer) {
    if (buffer_.slot(buffer) != Slot::none) writer_.add(buffer);
  }
  tick();
}

/// With the buffer taken up by pages that no node has room for, waiting for it would never end.
bool Store::is_jammed(Priority priority) const {
  if (!supply_.full() || writer_.stranded() <= buffer_.capacity() / 2) return false;
  return !is_privileged(priority) || reserved_supply_.full() ||
         writer_.stranded() > buffer_.capacity() - buffer_.capacity() / kReservedShare;
}

Pages Store::free_buffers(Priority priority) const {
  const Pages free = buffer_.capacity() - buffer_.used();
  if (options_.reserved_pool.empty() || is_privileged(priority)) return free;
  return free.beyond(buffer_.capacity() / kReservedShare);
}

Pages Store::free_slots(Priority priority) const {
  if (is_jammed(priority)) return {};
  if (!is_privileged(priority)) return supply_.offered();
  // A lease that is on its way is no reason to overflow.
  return reserved_supply_.offered() + (reserved_supply_.full() ? supply_.offered() : Pages{});
}

bool Store::full(Priority priority) const {
  return supply_.full() &&
         (!is_privileged(priority) || reserved_supply_.full() || is_jammed(priority));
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

void Store::put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
                KeyId key, Bytes line) {
  if (recovering_ || Pages{pages.size()} > free_buffers(Priority::highest())) {
    throw Error("the store was given {} pages that it had not offered to take", pages.size());
  }
  const std::size_t tagged =
      is_short_line(line) ? put_with_tags(pages, slots, priority, key, line) : 0;
  put_without_tags(pages.subspan(tagged), slots.subspan(tagged), priority, key);
  rebuilder_.note_programs_served();
}

bool Store::open_links() {
  if (state_.has_links() || context_.now < next_try_for_links_) return state_.has_links();
  try {
    state_.open_links();
  } catch (const Error& error) {
    log::warning("short lines are fetched as whole pages for now: {}", error.what());
    next_try_for_links_ = context_.now + 10s;
  }
  return state_.has_links();
}

std::size_t Store::put_with_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                                 Priority priority, KeyId key, Bytes line) {
  const auto room_for = [&](std::size_t count) {
    return Pages{count} + room_for_tags(Pages{count}, line);
  };
  const auto reserved = [&] {
    return is_privileged(priority) ? slabs_.free(Pool::reserved) : Pages{};
  };
  const Pages room =
      std::min(reserved() + slabs_.free(Pool::common), free_buffers(Priority::highest()));
  if (room < room_for(pages.size()) || !open_links()) return 0;
  std::size_t done = 0;
  while (done < pages.size()) {
    const std::span<Slot> rest = slots.subspan(done, pages.size() - done);
    std::size_t count = 0;
    if (reserved() > Pages{}) count = reserved_supply_.take_with_tags(rest, line, tag_slots_);
    if (count == 0 && reserved() < room_for(rest.size())) {
      count = supply_.take_with_tags(rest, line, tag_slots_);
    }
    if (count == 0) break;
    tagger_.put(pages.subspan(done, count), rest.first(count), tag_slots_, key, line);
    done += count;
  }
  return done;
}

void Store::put_without_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                             Priority priority, KeyId key) {
  std::size_t reserved = 0;
  if (is_privileged(priority)) {
    // What neither pool has a slot for just now goes to the reserved one, whose slabs any node may
    // take.
    const Pages overflow = Pages{pages.size()}.beyond(slabs_.free(Pool::reserved));
    reserved = pages.size() - std::min(overflow, slabs_.free(Pool::common)).count;
  }
  reserved_supply_.take(slots.first(reserved));
  supply_.take(slots.subspan(reserved, pages.size() - reserved));
  for (std::size_t position = 0; position < pages.size(); ++position) {
    writer_.add(buffer_.add(slots[position], pages[position], key, Reading::whole));
  }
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
    for (const auto& completion : std::span(completions_).first(count)) complete(completion);
  }
}

void Store::complete(const transport::Completion& completion) {
  const auto request_tag = std::bit_cast<RequestTag>(completion.tag);
  nodes_[request_tag.node].on_completion(request_tag, completion.status);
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
      node->on_reply(reply);
      if (reply.call.kind == Call::Kind::lease) leases_.on_reply(reply);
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
    due(replicator_.tick(nodes_changed));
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

void Store::want_free_slots(Pages slots, Priority priority) {
  if (supply_.want(slots)) next_tick_ = context_.now;
  if (reserved_supply_.want(is_privileged(priority) ? slots : Pages{})) next_tick_ = context_.now;
}

void Store::reserve(Pages total) {
  supply_.reserve(total);
  next_tick_ = context_.now;
}

std::optional<std::string> Store::drain(std::string_view node) {
  if (auto why = why_not_drain(node)) return why;
  for (Node* known : called(nodes_.all(), node)) known->set_drained(true);
  return std::nullopt;
}

std::optional<std::string> Store::why_not_drain(std::string_view node) const {
  const std::vector<Node*> leaving = called(nodes_.all(), node);
  if (leaving.empty()) return no_such(node);
  if (const auto down = std::ranges::find(leaving, false, &Node::usable); down != leaving.end()) {
    return fmt::format(
        "cannot drain {}: it is not connected; its pages are rebuilt from their other replicas "
        "without being asked",
        (*down)->address());
  }
  if (const auto why = replicator_.why_no_room_without(leaving)) {
    return fmt::format("cannot drain {}: {}", node, *why);
  }
  return std::nullopt;
}

std::optional<std::string> Store::undrain(std::string_view node) {
  const std::vector<Node*> named = called(nodes_.all(), node);
  if (named.empty()) return no_such(node);
  if (const auto stopping = std::ranges::find_if(named, &Node::stopping); stopping != named.end()) {
    return fmt::format("{} drains because it was told to stop; start it again when it has",
                       (*stopping)->address());
  }
  for (Node* known : named) known->set_drained(false);
  return std::nullopt;
}

StoreStatus Store::status() const {
  StoreStatus status{.used = slabs_.used(),
                     .free = slabs_.free(Pool::common) + slabs_.free(Pool::reserved),
                     .buffered = buffer_.used(),
                     .copied = rebuilder_.copied(),
                     .why_no_room = supply_.why_no_room()};
  replicator_.add_counters(status);
  reader_.add_counters(status);
  std::array<Pages, kMostNodes> used{};
  for (const Slab& slab : slabs_.all()) {
    for (const CopyIndex copy : slab.copies) used[slab.copy(copy).node] += Pages{slab.used};
  }
  for (Node* node : nodes_.all()) {
    NodeStatus& entry = status.nodes.emplace_back(node->status());
    entry.used = to_bytes(used[node->index()]);
    if (!node->draining() || (node->foreign() && entry.leased == Bytes{})) continue;
    entry.drain = entry.leased == Bytes{} ? DrainState::done : DrainState::moving;
    if (const auto why = replicator_.why_no_room_without(std::span(&node, 1))) {
      entry.drain = DrainState::refused;
      entry.problem = *why;
    }
  }
  return status;
}

}  // namespace far::store
