// Workloads in which some pages are worth more than others.

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "bench/kit/access.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

/// Nodes of one cache line, each summing the weights of the edges that reach it.
class Nodes {
 public:
  explicit Nodes(Bytes size) : words_(size.count / sizeof(std::uint64_t)) {
    for (std::uint64_t index = 0; index < words_.size(); ++index) words_[index] = mix(index);
  }

  void follow(std::uint64_t edge) {
    const std::uint64_t index = scale(edge >> 32U, words_.size() / kNodeWords) * kNodeWords;
    words_[index] += edge;
    expected_ += edge * (2 * index + 1);
  }

  void check() const {
    std::uint64_t found = 0;
    for (std::uint64_t index = 0; index < words_.size(); ++index) {
      found += (words_[index] - mix(index)) * (2 * index + 1);
    }
    if (found != expected_) throw Error("the graph's nodes lost an update");
  }

 private:
  static constexpr std::uint64_t kNodeWords = 8;

  std::vector<std::uint64_t> words_;
  std::uint64_t expected_ = 0;
};

enum class Keys { zipf, uniform };

void embedding(const Options& options, Keys keys) {
  constexpr std::uint64_t kRowWords = 32;
  const Array table(options.size);
  const std::uint64_t rows = table.words().size() / kRowWords;
  const Zipf zipf(rows);
  Random random(1);
  const auto step = [&] {
    const std::uint64_t row = keys == Keys::zipf ? zipf.draw(random) : random.below(rows);
    table.read(row * kRowWords, kRowWords);
  };
  finish(options, measure(options, table.pages(), table.pages(), step));
}

}  // namespace

void hot_set(const Options& options) {
  const Array hot(options.size / 8);
  const Array cold(options.size - options.size / 8);
  RandomReader reader(hot, 1);
  Scanner scanner(cold);
  const auto step = [&] {
    scanner();
    reader();
  };
  repeat({2 * cold.pages(), options.time}, step);
  reader.forget_misses();
  announce_start();
  const Timing timing = repeat(options.limit(2 * cold.pages()), step);
  finish(options, Report().timing(timing).count("misses", reader.misses().count()));
}

void two_arrays(const Options& options) {
  const Array probed(options.size / 5);
  const Array scanned(options.size - options.size / 5);
  RandomReader reader(probed, 1);
  Scanner scanner(scanned);
  const auto step = [&] {
    scanner();
    reader();
  };
  finish(options, measure(options, 2 * scanned.pages(), scanned.pages(), step));
}

void fits(const Options& options) {
  const Array array(options.size);
  repeat({4 * array.pages(), Duration::max()}, Scanner(array));
  repeat({16 * array.pages(), Duration::max()}, RandomReader(array, 1));
}

void churn(const Options& options) {
  constexpr std::uint64_t kSizes = 23;
  std::array<std::vector<std::uint64_t>, 256> blocks;
  Random random(1);
  for (std::uint64_t allocated = 0; allocated < 4 * options.size.count;) {
    // Up to an eighth of the size, and nearly all small.
    const std::uint64_t largest = random.below(16) == 0 ? kSizes : kSizes / 2;
    const std::uint64_t words =
        std::max<std::uint64_t>(options.size.count / 64 >> (kSizes - 1 - random.below(largest)), 1);
    std::vector<std::uint64_t>& block = blocks[random.below(blocks.size())];
    if (!block.empty()) Data(block).read(0, block.size());
    block = std::vector<std::uint64_t>(words);
    generate(block, 0);
    allocated += words * sizeof(std::uint64_t);
  }
}

void graph(const Options& options) {
  const Array edges(options.size - options.size / 8);
  Nodes nodes(options.size / 8);
  std::uint64_t page = 0;
  const auto step = [&] {
    edges.read_page(page);
    for (const std::uint64_t edge : edges.words().subspan(page * kPageWords, kPageWords)) {
      nodes.follow(edge);
    }
    page = (page + 1) % edges.pages();
  };
  const Report report = measure(options, edges.pages(), edges.pages(), step);
  nodes.check();
  finish(options, report);
}

void embedding_zipf(const Options& options) { embedding(options, Keys::zipf); }

void embedding_uniform(const Options& options) { embedding(options, Keys::uniform); }

}  // namespace far::bench
