// A program of several phases, each with its own working set.

#include "bench/kit/access.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

constexpr std::uint64_t kQueries = 2;
constexpr std::uint64_t kRowsInPage = 16;
constexpr std::uint64_t kRowWords = 8;

/// Scans the facts, and looks up a row of `dimension` for each. The facts' own words are the keys.
void join(Data facts, Data dimension, std::uint64_t column) {
  const std::uint64_t rows = dimension.words().size() / kRowWords;
  for (std::uint64_t page = 0; page < facts.pages(); ++page) {
    facts.read_page(page);
    for (std::uint64_t row = 0; row < kRowsInPage; ++row) {
      const std::uint64_t key = facts.words()[page * kPageWords + row * kPageWords / kRowsInPage];
      dimension.read(scale(mix(key + column) >> 32U, rows) * kRowWords, kRowWords);
    }
  }
}

}  // namespace

void joins(const Options& options) {
  const Array customers(options.size / 6);
  const Array products(options.size / 6);
  const Array shops(options.size / 6);
  const Array sales(options.size / 2);
  announce_start();
  const Instant start = Clock::now();
  // Another size is another input: its keys differ too.
  std::uint64_t column = options.size.count;
  for (std::uint64_t query = 0; query < kQueries; ++query) {
    for (const Array* dimension : {&customers, &products, &shops})
      join(sales, *dimension, ++column);
  }
  finish(options, Report().timing({kQueries, Clock::now() - start}));
}

}  // namespace far::bench
