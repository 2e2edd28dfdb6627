#include <algorithm>

#include "base/error.h"
#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

/// Keeps rewriting and checking a heap, with many fetches in flight, while things go wrong.
class Storm : public SimulatedUser {
 public:
  Storm(std::size_t replicas, std::uint64_t seed) : SimulatedUser(replicas + 2, replicas, seed) {
    cluster.host_has_rdma = true;
    for (SimulatedNode& node : cluster.nodes) node.has_rdma = cluster.pick(2) == 0;
    options.placement = std::array{"round-robin", "free-space", "two-choices"}.at(seed % 3);
    if (seed % 4 == 3) options.encryption = Encryption::always;
    if (seed % 5 >= 3) options.movers = 2;
    options.tier_epoch = 2s;
    options.tier_hot_reads = Pages{8};
    line = short_line_ = Bytes{64U << seed % 6};
    heap_ = start_with(mib(5));
    // Sparse slabs keep the copying cheap.
    std::erase_if(heap_, [&](const Stored& page) {
      const bool freed = cluster.pick(8) != 0;
      if (freed) store->release(page.slot);
      return freed;
    });
    attach();
  }

  void work(std::size_t steps) {
    for (; steps > 0; --steps) {
      rewrite_some();
      fetch_some();
      fetch_some_lines();
      const std::uint64_t longest_us = cluster.pick(8) == 0 ? 1'000'000 : 100;
      wait(std::chrono::microseconds(cluster.pick(longest_us)));
    }
  }

  /// A fault that takes no data away.
  void disturb() {
    SimulatedNode& node = any_node();
    const Duration lasts = std::chrono::milliseconds(cluster.pick(4000));
    switch (cluster.pick(9)) {
      case 0:
        return cluster.break_links(node);
      case 1:
        SimulatedCluster::stop(node);
        return cluster.later([this, &node] { cluster.resume(node); }, lasts);
      case 2:
        node.slowness = lasts / 2;
        return cluster.later([&node] { node.slowness = {}; }, lasts);
      case 3:
        node.capacity = {};
        return cluster.later([&node] { node.capacity = mib(64); }, lasts);
      case 4:
        node.draining = true;
        return cluster.later([&node] { node.draining = false; }, lasts);
      case 5:
        node.lockable = mib(2 * cluster.pick(3));
        return cluster.later([&node] { node.lockable = gib(1); }, lasts);
      case 6:
        node.rdma_fails_requests = true;
        return cluster.later([&node] { node.rdma_fails_requests = false; }, lasts);
      case 7:
        ++node.device;
        return;
      default:
        if (cluster.pick(8) == 0) options.encryption = static_cast<Encryption>(cluster.pick(3));
        start(heap_);
        return attach();
    }
  }

  /// A fault that takes one node's data.
  void destroy() {
    SimulatedNode& node = any_node();
    if (cluster.pick(3) == 0) {
      cluster.corrupt(node, 20);
      corrupted_.push_back(&node);
      any_corrupted_ = true;
      return;
    }
    cluster.kill(node);
    node.file_backed = cluster.pick(3) == 0;
    cluster.later([this, &node] { cluster.restart(node); },
                  std::chrono::milliseconds(cluster.pick(4000)));
  }

  /// Lets every fault and every fetch end.
  void calm_down() {
    wait(5s);
    // Damage that no fetch has met yet is still there, and would add to the next fault.
    for (SimulatedNode* node : std::exchange(corrupted_, {})) cluster.restart(*node);
    wait(100ms);
    wait_until([&] {
      return std::ranges::all_of(fetches_, &std::vector<Stored>::empty) &&
             std::ranges::all_of(batches_, [](const Batch& batch) { return batch.lines.empty(); });
    });
  }

  void finish() {
    calm_down();
    if (!read(heap_)) ++failures;
    release(heap_);
    store->want_free_slots({});
    wait(5s);
    CHECK(store->status().used == Pages{});
    // A lease that was under way when a daemon died is found by the next connection.
    start();
    wait(1s);
    for (const SimulatedNode& node : cluster.nodes) CHECK(node.leased() == Bytes{});
  }

  std::uint64_t fetched = 0;
  std::uint64_t failures = 0;
  std::uint64_t lines_served = 0;
  bool has_blamed_unjustly = false;

 private:
  static constexpr std::size_t kTags = 16;
  static constexpr std::size_t kLongest = 16;

  /// Its slots are held until it ends.
  struct Batch {
    std::vector<StoredLine> lines;
    std::vector<LineRead> reads;
  };

  SimulatedNode& any_node() { return cluster.nodes[cluster.pick(cluster.nodes.size())]; }
  std::byte* target(std::size_t tag) const { return targets_.data() + tag * kLongest * kPageSize; }

  std::span<Stored> any_run() {
    return std::span(heap_).subspan(cluster.pick(heap_.size() - kLongest),
                                    1 + cluster.pick(kLongest));
  }

  void attach() {
    fetches_ = {};
    batches_ = {};
    store->add_memory(targets_.bytes());
    store->want_free_slots(Pages{64});
    on_result = [this](FetchResult result) { check(result); };
  }

  void check_lines(Batch& batch) {
    for (std::size_t index = 0; index < batch.lines.size(); ++index) {
      const LineRead& read = batch.reads[index];
      store->release(read.slot);
      if (read.bytes == nullptr) continue;
      check_line(read.bytes, batch.lines[index], short_line_);
      ++lines_served;
    }
    batch = {};
    for (const NodeStatus& node : store->status().nodes) {
      has_blamed_unjustly = has_blamed_unjustly || (node.bad_pages > 0 && !any_corrupted_);
    }
  }

  void check(FetchResult result) {
    if (!batches_.at(result.tag).lines.empty()) return check_lines(batches_.at(result.tag));
    const std::vector<Stored> pages = std::exchange(fetches_.at(result.tag), {});
    if (pages.empty()) throw Error("a result for no fetch");
    ++(result.ok ? fetched : failures);
    for (std::size_t index = 0; result.ok && index < pages.size(); ++index) {
      if (!page_has(target(result.tag) + index * kPageSize, pages[index].content)) {
        throw Error("a fetch gave wrong bytes");
      }
    }
  }

  void rewrite_some() {
    const std::span<Stored> run = any_run();
    if (std::min(store->free_slots(), store->free_buffers()) < Pages{run.size()}) return;
    release(run);
    line = cluster.pick(2) == 0 ? short_line_ : Bytes{};
    std::ranges::copy(put(run.size()), run.begin());
  }

  bool is_busy(std::uint32_t tag) const {
    return !fetches_.at(tag).empty() || !batches_.at(tag).lines.empty();
  }

  void fetch_some_lines() {
    const auto tag = static_cast<std::uint32_t>(cluster.pick(kTags));
    if (is_busy(tag)) return;
    Batch& batch = batches_.at(tag);
    for (std::uint64_t count = 1 + cluster.pick(kLongest); count > 0; --count) {
      const Stored page = heap_[cluster.pick(heap_.size())];
      const auto offset = static_cast<std::uint16_t>(cluster.pick(kPageSize) & -short_line_.count);
      store->retain(page.slot);
      batch.lines.push_back({page, offset});
      batch.reads.push_back({page.slot, offset});
    }
    store->fetch_lines(tag, batch.reads, short_line_, target(tag),
                       tag % 2 == 0 ? Urgency::demand : Urgency::prefetch);
  }

  void fetch_some() {
    const auto tag = static_cast<std::uint32_t>(cluster.pick(kTags));
    if (is_busy(tag)) return;
    std::vector<Slot> slots;
    for (const Stored& page : any_run()) {
      fetches_.at(tag).push_back(page);
      slots.push_back(page.slot);
    }
    store->fetch(tag, slots, target(tag), tag % 2 == 0 ? Urgency::demand : Urgency::prefetch);
  }

  std::vector<Stored> heap_;
  Mapping targets_ = Mapping::anonymous(to_bytes(Pages{kTags * kLongest}));
  std::array<std::vector<Stored>, kTags> fetches_;
  std::array<Batch, kTags> batches_;
  Bytes short_line_;
  std::vector<SimulatedNode*> corrupted_;
  bool any_corrupted_ = false;
};

/// FAR_TEST_SEEDS=N runs more.
std::uint64_t seed_count() {
  const char* text = std::getenv("FAR_TEST_SEEDS");
  return text == nullptr ? 6 : std::stoull(text);
}

TEST_CASE("over a thousand faults within the replica count, no byte is wrong and nothing hangs") {
  const std::uint64_t seed = GENERATE(range<std::uint64_t>(0, seed_count()));
  const std::size_t replicas = 1 + seed / 2 % 3;
  CAPTURE(seed, replicas);
  Storm storm(replicas, seed);
  for (int round = 0; round < 30; ++round) {
    // Those that take data come first: an outage may leave a page on fewer nodes than asked for.
    for (std::size_t count = 1; count < replicas; ++count) {
      storm.work(storm.cluster.pick(4));
      storm.destroy();
    }
    for (int count = 0; count < 5; ++count) {
      storm.work(storm.cluster.pick(20));
      storm.disturb();
    }
    storm.calm_down();
    storm.wait_until([&] { return storm.store->status().short_of_replicas == Pages{}; }, 20s);
    storm.wait_until_healthy();
  }
  storm.finish();
  CHECK(storm.fetched > 500);
  CHECK(storm.failures == 0);
  CHECK(storm.lines_served > 1000);
  CHECK_FALSE(storm.has_blamed_unjustly);
}

TEST_CASE("beyond the replica count fetches fail, but none is wrong and nothing hangs") {
  const std::uint64_t seed = GENERATE(range<std::uint64_t>(0, seed_count() / 3));
  CAPTURE(seed);
  Storm storm(1 + seed % 2, seed);
  for (int count = 0; count < 200; ++count) {
    storm.work(storm.cluster.pick(20));
    storm.cluster.pick(3) == 0 ? storm.destroy() : storm.disturb();
  }
  storm.finish();
  CHECK(storm.fetched > 100);
  CHECK(storm.failures > 0);
}

}  // namespace
}  // namespace far::testing
