#pragma once

#include <memory>
#include <vector>

#include "client/store/io/line_reader.h"
#include "client/store/io/tagger.h"
#include "client/store/repair/replicator.h"
#include "client/store/repair/tiering.h"

namespace far::store {

/// Everything outside a store that it depends on, so that a simulation can stand in.
struct Environment {
  std::unique_ptr<ControlPlane> control;
  DriverFactory make_driver;
  std::unique_ptr<Movers> movers;
  /// Makes keys and secrets.
  Random random;
  Instant now;
};

/// Joins the parts of a store, and runs each when it is due. It reads no clock and never waits.
class Store final : public NodeStore {
 public:
  /// Throws Error.
  Store(const StoreOptions& options, Environment environment);
  ~Store() override;

  /// Whether opening should wait on: the state holds no slabs, and some node has yet to be tried.
  bool is_starting() const { return !had_slabs_ && !nodes_.all_tried(); }

  Pages free_slots(Priority priority) const override;
  bool takes_unpromised(Priority priority) override;
  Pages free_buffers(Priority priority) const override;
  void want_free_slots(Pages slots, Priority priority) override;
  bool full(Priority priority) const override;
  KeyId new_key() override { return state_.new_key(); }
  const DigestKey& key(KeyId id) override { return codec_.keys()[id]; }
  Digest digest(Slot slot) const override;
  bool holds(Slot slot, const std::byte* page) override;
  void put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
           KeyId key, Bytes line, Audience audience) override;
  bool is_valid(Slot slot) const override { return slabs_.is_valid(slot); }
  bool is_borrowed(Slot slot) const override { return slabs_.slab_of(slot).is_borrowed; }
  void retain(Slot slot) override { slabs_.retain(slot); }
  void release(Slot slot) override { slabs_.release(slot); }
  void add_memory(std::span<std::byte> memory) override { drivers_.add_target(memory); }
  void remove_memory(std::span<std::byte> memory) override { drivers_.remove_target(memory); }
  void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
             Urgency urgency) override;
  void fetch_lines(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
                   Urgency urgency) override;
  std::size_t poll(Instant now, std::span<FetchResult> results) override;
  Movers& movers() override { return *movers_; }
  std::string_view transport() const override { return nodes_.transport(); }

  std::span<const int> descriptors() const override { return descriptors_; }
  bool prepare_to_sleep() override;
  Instant next_deadline() const override { return std::min(next_tick_, rebuilder_.due()); }
  bool busy() const override;
  bool expects_answer_soon() const override {
    return reader_.expects_answer_soon() || line_reader_.has_demands();
  }
  void finish_recovery() override;
  void close() override;
  void reserve(Pages total) override;
  Pages leased_slots() const override { return slabs_.used() + slabs_.free(Pool::common); }
  std::optional<std::string> drain(std::string_view node) override;
  std::optional<std::string> why_not_drain(std::string_view node) const override;
  std::optional<std::string> undrain(std::string_view node) override;
  std::vector<SlotRun> borrow(const Origin& origin, std::span<const shared::Tag> tags,
                              KeyId key) override {
    return borrower_.borrow(origin, tags, key);
  }
  void set_holders(std::shared_ptr<const RegionHolders> holders) override {
    borrower_.set_holders(std::move(holders));
  }
  Pages borrowed_by(std::uint32_t user) const override;
  Loan loan_of(Slot slot) const override;
  std::optional<SealedPage> locate(Slot slot) const override;
  std::vector<OffloadSite> sites_of(const SealedPage& page) const override;
  Ocb::Key key_of(const SealedPage& page) override {
    return codec_.cipher().key_for_node({page.key_id, page.nonce});
  }
  std::optional<std::string> why_no_node() const override { return nodes_.why_none_usable(); }
  Encryption encryption() const override { return options_.encryption; }
  bool encrypts() const override { return codec_.is_sealing(); }
  StoreStatus status() const override;

 private:
  bool is_privileged(Priority priority) const {
    return !options_.reserved_pool.empty() && priority >= options_.reserved_priority;
  }
  bool is_jammed(Priority priority) const;
  bool open_links();
  /// Returns how many of the first pages it took.
  std::size_t put_with_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                            Priority priority, KeyId key, Bytes line);
  void put_without_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                        Priority priority, KeyId key, Reading reading);
  Reading reading_for(Audience audience);
  void drop_damaged_buffers();
  void warn_of_exposed_pages();
  void poll_drivers();
  void complete(const transport::Completion& completion, transport::Kind over);
  bool needs_tick() const;
  void take_replies();
  void tick();

  StoreOptions options_;
  std::unique_ptr<ControlPlane> control_;
  std::unique_ptr<Movers> movers_;
  State state_;
  PageCodec codec_;
  LineCodec line_codec_;
  SlabTable slabs_;
  WriteBuffer buffer_;
  Mapping staging_;
  Drivers drivers_;
  NodeContext context_;
  NodeSet nodes_;
  Reader reader_;
  LineReader line_reader_;
  Writer writer_;
  Tagger tagger_;
  Rebuilder rebuilder_;
  Leases leases_;
  SlotSupply supply_;
  SlotSupply reserved_supply_;
  Borrower borrower_;
  Replicator replicator_;
  Tiering tiering_;
  std::vector<int> descriptors_;
  std::array<transport::Completion, 64> completions_{};
  std::vector<Slot> tag_slots_;
  Instant next_tick_;
  Instant next_try_for_links_;
  bool had_slabs_;
  /// Until every reference is back, no slot is known to be free.
  bool recovering_ = true;
  bool warned_of_exposed_ = false;
};

}  // namespace far::store
