#include "client/pager/layout/quirks/race_notes.h"

#include "tests/store/simulated_cluster.h"
#include "tests/store/store_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

/// A process that has unmapped far more blocks than its log has room for, with no pause.
class AfterManyUnmaps {
 public:
  static constexpr std::uint64_t kFreed = 500;

  AfterManyUnmaps() {
    process_.regions.assign({block(0).first, block(2 * kFreed).end}, {});
    process_.pages.set_slot(block(kFreed).first, Slot{1});
    remap(kFreed, 3 * kFreed);
    for (std::uint64_t number = 0; number < kFreed; ++number) {
      const PageRange range = block(number);
      process_.pages.set_slot(range.first, Slot{1});
      note_change(process_,
                  {.kind = UserfaultMessage::Kind::unmap,
                   .words = {range.first.address(), range.end.address()}},
                  {});
      process_.pages.set_slot(range.first, Slot::none);
      process_.regions.erase(range);
    }
  }

  static PageRange block(std::uint64_t number) {
    return PageRange::of(PageNumber{4096 + number * 8}, Pages{8});
  }
  void remap(std::uint64_t from, std::uint64_t to) {
    note_change(
        process_,
        {.kind = UserfaultMessage::Kind::remap,
         .words = {block(from).first.address(), block(to).first.address(), block(0).length()}},
        {});
    process_.regions.assign(block(to), {});
  }
  const ChangeLog& changes() const { return process_.record.changes; }
  bool has_note(Change::Kind kind, std::uint64_t number) const {
    return std::ranges::any_of(changes().all(), [&](const Change& note) {
      return note.kind == kind && note.range.overlaps(block(number));
    });
  }

 private:
  SimulatedCluster cluster_{1};
  TemporaryDirectory state_;
  std::unique_ptr<NodeStore> below_ = cluster_.open_store({.state_dir = state_.path,
                                                           .memnodes = {SimulatedCluster::kName},
                                                           .slab_size = mib(2),
                                                           .write_buffer = mib(2)});
  PatchedStore store_{*below_, state_.path / "patches", kib(32)};
  Tables tables_{{}};
  Account account_{Account::Scope::user, {}, nullptr};
  ProcessTables process_{tables_, 1, account_, store_};
};

TEST_CASE_METHOD(AfterManyUnmaps, "any number of unmaps leaves a remap elsewhere beyond doubt") {
  remap(kFreed + 1, 4 * kFreed);
  CHECK(changes().has_remap);
  CHECK_FALSE(changes().overflowed);
  CHECK_FALSE(has_note(Change::Kind::tangled, 4 * kFreed));
}

TEST_CASE_METHOD(AfterManyUnmaps, "a remap that the earliest of them overtook is still noticed") {
  REQUIRE_FALSE(has_note(Change::Kind::unmapped, 0));
  remap(0, 4 * kFreed);
  CHECK(has_note(Change::Kind::tangled, 4 * kFreed));
}

TEST_CASE_METHOD(AfterManyUnmaps,
                 "a remap into one of their holes is noted, though it moves no far page") {
  remap(kFreed + 1, 0);
  CHECK(has_note(Change::Kind::moved, kFreed + 1));
}

}  // namespace
}  // namespace far::testing
