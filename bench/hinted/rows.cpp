// Rows of a table in the section "rows", read or updated in batches: by page, or by short line.

#include <far.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <numeric>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "bench/kit/data.h"
#include "bench/kit/options.h"
#include "bench/kit/random.h"
#include "bench/kit/report.h"

namespace far::bench {
namespace {

using Keys = std::vector<std::uint32_t>;
using WideRow = std::array<std::uint64_t, 32>;
using NarrowRow = std::array<std::uint64_t, 8>;

enum class Copy : bool { by_page, by_line };
enum class Work : std::uint8_t { read, read_cached, update };

/// It depends on the order, so that rows in the wrong places show.
template <typename Row>
std::uint64_t checksum(std::uint64_t sum, const Row& row) {
  return 3 * sum + std::accumulate(row.begin(), row.end(), std::uint64_t{0});
}

template <typename Draw>
Keys draw_keys(std::uint64_t count, Draw draw) {
  Keys keys(count);
  std::ranges::generate(keys, [&] { return static_cast<std::uint32_t>(draw()); });
  return keys;
}

class RowTable {
 public:
  RowTable(Bytes size, Copy copy) : pages_("rows", size.count / kPageSize), copy_(copy) {
    if (rows<NarrowRow>() > UINT32_MAX) throw Error("--size must be under 256G");
    generate({pages_.data()->data(), pages_.size() * kPageWords}, 0);
  }

  template <typename Row>
  std::uint64_t rows() const {
    return pages_.size() * (kPageSize / sizeof(Row));
  }

  /// Asks for the next batch, then copies the present one out, and for an update back again.
  template <typename Row>
  Report run(Work work, std::span<const std::uint32_t> keys, std::size_t batch) {
    std::vector<Row> buffer(batch);
    std::vector<void*> present;
    std::vector<void*> next;
    std::uint64_t sum = 0;
    Duration copying{};
    const Instant start = Clock::now();
    locate<Row>(keys, batch, next);
    for (auto rest = keys; !rest.empty();) {
      present.swap(next);
      rest = rest.subspan(present.size());
      locate<Row>(rest, batch, next);
      if (work != Work::read_cached) far_prefetch_batch(next.data(), next.size(), sizeof(Row));
      const Instant before = Clock::now();
      copy_out(present, buffer.data());
      copying += Clock::now() - before;
      const auto copies = std::span(buffer).first(present.size());
      for (const Row& row : copies) sum = checksum(sum, row);
      if (work != Work::update) continue;
      for (Row& row : copies) {
        for (std::uint64_t& word : row) ++word;
      }
      copy_in(present, buffer.data());
    }
    return Report()
        .timing({keys.size(), Clock::now() - start})
        .number("copy_seconds", to_seconds(copying))
        .count("digest", sum);
  }

  /// By plain loads, which must see every update.
  std::uint64_t digest() const {
    return std::accumulate(pages_.data(), pages_.data() + pages_.size(), std::uint64_t{0},
                           checksum<PageWords>);
  }

  void evict() {
    if (far_evict(pages_.data(), pages_.size() * kPageSize) != 0) throw Error("cannot evict");
  }

  std::uint64_t present_pages() {
    std::vector<unsigned char> flags(pages_.size());
    if (::mincore(pages_.data(), pages_.size() * kPageSize, flags.data()) != 0) {
      throw Error("mincore failed");
    }
    return std::ranges::count_if(flags, [](unsigned flag) { return (flag & 1U) != 0; });
  }

 private:
  using PageWords = std::array<std::uint64_t, kPageWords>;

  template <typename Row>
  void locate(std::span<const std::uint32_t> keys, std::size_t most, std::vector<void*>& places) {
    Row* first = reinterpret_cast<Row*>(pages_.data());
    places.resize(std::min(most, keys.size()));
    for (std::size_t at = 0; at < places.size(); ++at) places[at] = first + keys[at];
  }

  template <typename Row>
  void copy_out(const std::vector<void*>& places, Row* out) const {
    if (copy_ == Copy::by_page) {
      for (const void* place : places) std::memcpy(out++, place, sizeof(Row));
    } else if (const int status = far_gather(places.data(), places.size(), sizeof(Row), out)) {
      throw Error("far_gather gave {}", status);
    }
  }

  template <typename Row>
  void copy_in(const std::vector<void*>& places, const Row* in) const {
    if (copy_ == Copy::by_page) {
      for (void* place : places) std::memcpy(place, in++, sizeof(Row));
    } else if (const int status = far_scatter(places.data(), places.size(), sizeof(Row), in)) {
      throw Error("far_scatter gave {}", status);
    }
  }

  table<PageWords> pages_;
  Copy copy_;
};

Report answer(RowTable& table, const std::string& request, Random& random) {
  if (request == "digest") return Report().count("digest", table.digest());
  if (request == "evict") {
    table.evict();
    return {};
  }
  std::istringstream words(request);
  std::string name;
  std::uint32_t count = 0;
  std::uint32_t batch = 0;
  std::uint32_t distinct = 0;
  std::uint64_t seed = 0;
  words >> name >> count >> batch >> distinct >> seed;
  const std::uint64_t rows = table.rows<WideRow>();
  if (batch != 0 && name == "uniform") {
    const Keys keys = draw_keys(count, [&] { return random.below(rows); });
    return table.run<WideRow>(Work::read, keys, batch);
  }
  if (batch != 0 && name == "zipf") {
    const Keys keys = draw_keys(count, [&, zipf = Zipf(rows)] { return zipf.draw(random); });
    return table.run<WideRow>(Work::read, keys, batch);
  }
  if (batch != 0 && name == "update") {
    const Keys keys = draw_keys(count, [&] { return random.below(table.rows<NarrowRow>()); });
    return table.run<NarrowRow>(Work::update, keys, batch);
  }
  if (batch != 0 && distinct != 0 && name == "cached") {
    const Keys keys =
        draw_keys(count, [&] { return mix(seed * distinct + random.below(distinct)) % rows; });
    return table.run<WideRow>(Work::read_cached, keys, batch);
  }
  throw Error(
      R"("{}" is not "uniform|zipf|update ROWS BATCH", "cached ROWS BATCH DISTINCT [SEED]", )"
      R"("evict" or "digest")",
      printable(request));
}

template <Copy kCopy>
void serve(const Options& options) {
  RowTable table(options.size, kCopy);
  Random random(1);
  for (std::string request; std::getline(std::cin, request);) {
    Report report = answer(table, request, random);
    far_stats_t stats{};
    far_stats(far_section("rows"), &stats, sizeof stats);
    report.count("present_pages", table.present_pages())
        .count("line_cache_bytes", stats.line_cache_bytes)
        .print();
  }
}

constexpr std::array kCommands{
    Command{"pages", "answers each line of input, and copies with memcpy", serve<Copy::by_page>},
    Command{"lines", "the same with far_gather and far_scatter", serve<Copy::by_line>},
};

}  // namespace
}  // namespace far::bench

int main(int count, char** arguments) {
  return far::bench::run_command(count, arguments, far::bench::kCommands);
}
