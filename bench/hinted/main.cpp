// Reads that no prefetcher can guess, each with and without far.h's batched hints.

#include <far.h>

#include <array>
#include <vector>

#include "bench/kit/access.h"
#include "bench/kit/measure.h"

namespace far::bench {
namespace {

constexpr std::size_t kBatch = 256;
/// The batch in use, and those that are on their way meanwhile.
constexpr std::size_t kBatches = 3;

enum class Hints : bool { none, batched };

/// Reads `words` words of `table` at each call, from the place that `next_place` gave for it some
/// calls before.
template <typename NextPlace>
class Lookups {
 public:
  Lookups(Data table, std::uint64_t words, Hints hints, NextPlace next_place)
      : table_(table), words_(words), hints_(hints), next_place_(next_place) {
    for (std::size_t batch = 0; batch < kBatches; ++batch) refill(batch);
  }

  void operator()() {
    table_.read(places_[next_], words_);
    if (++next_ % kBatch == 0) refill(next_ / kBatch - 1);
    next_ %= places_.size();
  }

 private:
  void refill(std::size_t batch) {
    std::array<const void*, kBatch> addresses{};
    for (std::size_t index = 0; index < kBatch; ++index) {
      const std::uint64_t place = places_[batch * kBatch + index] = next_place_();
      addresses[index] = &table_.words()[place];
    }
    if (hints_ == Hints::none) return;
    far_prefetch_batch(addresses.data(), addresses.size(), words_ * sizeof(std::uint64_t));
  }

  Data table_;
  std::uint64_t words_;
  Hints hints_;
  NextPlace next_place_;
  std::array<std::uint64_t, kBatches * kBatch> places_{};
  std::size_t next_ = 0;
};

/// B[A[i]], where A is an eighth of the data.
template <Hints kHints>
void indirect(const Options& options) {
  const Array values(options.size - options.size / 8);
  std::vector<std::uint64_t> indices(options.size.count / 8 / sizeof(std::uint64_t));
  Random random(1);
  for (std::uint64_t& index : indices) index = random.below(values.words().size());
  std::size_t next = 0;
  Lookups step(values, 1, kHints, [&] { return indices[next++ % indices.size()]; });
  finish(options, measure(options, values.pages() / 2, 2 * values.pages(), step));
}

template <Hints kHints, bool kZipf>
void embedding(const Options& options) {
  constexpr std::uint64_t kRowWords = 32;
  const Array table(options.size);
  const std::uint64_t rows = table.words().size() / kRowWords;
  const Zipf zipf(rows);
  Random random(1);
  Lookups step(table, kRowWords, kHints,
               [&] { return (kZipf ? zipf.draw(random) : random.below(rows)) * kRowWords; });
  finish(options, measure(options, table.pages(), 2 * table.pages(), step));
}

constexpr std::array kCommands{
    Command{"indirect", "B[A[i]], with A in order and B at random", indirect<Hints::none>},
    Command{"indirect-hinted", "the same, with hints", indirect<Hints::batched>},
    Command{"embedding-zipf", "rows of 256 bytes, by Zipf 0.99 keys", embedding<Hints::none, true>},
    Command{"embedding-zipf-hinted", "the same, with hints", embedding<Hints::batched, true>},
    Command{"embedding-uniform", "rows by uniform keys", embedding<Hints::none, false>},
    Command{"embedding-uniform-hinted", "the same, with hints", embedding<Hints::batched, false>},
};

}  // namespace
}  // namespace far::bench

int main(int count, char** arguments) {
  return far::bench::run_command(count, arguments, far::bench::kCommands);
}
