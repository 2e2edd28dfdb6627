// Usage: lookups USE... Fills a table for each word, uses it in that way, and checks what it reads.
// A table comes from malloc, in a function named after the word, unless the word says otherwise.

#include <far.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t kTableSize = 12 << 20;
constexpr std::size_t kBatch = 500;
constexpr std::size_t kBatches = 16;

using Word = std::uint64_t;
using Places = std::vector<void*>;

void require(bool is_right, const char* what) {
  if (is_right) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::_Exit(3);
}

/// Each word holds its own address.
class Table {
 public:
  Table(void* memory, std::size_t row_size)
      : words_(static_cast<Word*>(memory)), row_words_(row_size / sizeof(Word)) {
    require(memory != nullptr, "an allocation");
    for (std::size_t at = 0; at < kTableSize / sizeof(Word); ++at)
      words_[at] = value_at(words_ + at);
  }

  std::size_t rows() const { return kTableSize / row_size(); }
  std::size_t row_size() const { return row_words_ * sizeof(Word); }
  Places at_random(std::size_t count = kBatch) {
    Places places(count);
    for (void*& place : places) place = words_ + random_() % rows() * row_words_;
    return places;
  }
  /// One row in each `step`, from the first to the last.
  Places in_order(std::size_t step) const {
    Places places;
    for (std::size_t row = 0; row < rows(); row += step)
      places.push_back(words_ + row * row_words_);
    return places;
  }

  static void load(const Places& places) {
    for (void* place : places) require(*static_cast<Word*>(place) == value_at(place), "a load");
  }
  void gather(const Places& places) const {
    std::vector<Word> out(places.size() * row_words_);
    require(far_gather(places.data(), places.size(), row_size(), out.data()) == 0, "a gather");
    require(out == content_of(places), "a gathered row");
  }
  void scatter(Places places) const {
    std::vector<Word> in = content_of(places);
    require(far_scatter(places.data(), places.size(), row_size(), in.data()) == 0, "a scatter");
    // A call that fails at its last row must not have written the first.
    places.back() = nullptr;
    in.front() = 0;
    require(far_scatter(places.data(), places.size(), row_size(), in.data()) == -EFAULT,
            "an error");
    load({places.front()});
  }
  void prefetch(const Places& places) const {
    far_prefetch_batch(places.data(), places.size(), row_size());
  }

 private:
  static Word value_at(const void* place) { return reinterpret_cast<Word>(place); }
  std::vector<Word> content_of(const Places& places) const {
    std::vector<Word> content;
    for (void* place : places) {
      for (std::size_t at = 0; at < row_words_; ++at) {
        content.push_back(value_at(static_cast<Word*>(place) + at));
      }
    }
    return content;
  }

  Word* words_;
  std::size_t row_words_;
  std::mt19937_64 random_;
};

template <typename Step>
void repeat(Table table, Step step, std::size_t times = kBatches) {
  while (times-- > 0) step(table);
}

void gather_some(Table& table) { table.gather(table.at_random()); }

}  // namespace

// NOLINTBEGIN(clang-analyzer-unix.Malloc): each table lasts until the end.
namespace use {

[[gnu::noipa]] void gathered() { repeat({std::malloc(kTableSize), 200}, gather_some); }

[[gnu::noipa]] void scattered() {
  repeat({std::malloc(kTableSize), 8}, [](Table& table) { table.scatter(table.at_random()); });
}

[[gnu::noipa]] void foretold() {
  repeat({std::malloc(kTableSize), 512}, [](Table& table) {
    const Places next = table.at_random(kBatch / 2);
    table.prefetch(next);
    table.gather(next);
  });
}

[[gnu::noipa]] void scanned() {
  repeat(
      {std::malloc(kTableSize), 64}, [](Table& table) { Table::load(table.in_order(64)); }, 2);
}

[[gnu::noipa]] void ordered() {
  repeat(
      {std::malloc(kTableSize), 64}, [](Table& table) { table.gather(table.in_order(64)); }, 2);
}

[[gnu::noipa]] void wide() {
  repeat({std::aligned_alloc(4096, kTableSize), 4096},
         [](Table& table) { table.gather(table.at_random(kBatch / 4)); });
}

[[gnu::noipa]] void loaded() {
  repeat({std::malloc(kTableSize), 256}, [](Table& table) {
    const Places next = table.at_random(kBatch / 2);
    table.prefetch(next);
    Table::load(next);
    table.gather(table.at_random(kBatch / 8));
  });
}

void named() {
  const far_section_t section = far_section("Rows");
  far_stats_t stats;
  require(far_stats(section, &stats, sizeof stats) == 0 && stats.budget_bytes > 0, "the figures");
  repeat({far_alloc(section, kTableSize, 0), 128}, gather_some);
}

void unnamed() { repeat({far_alloc(FAR_DEFAULT_SECTION, kTableSize, 0), 64}, gather_some); }

}  // namespace use
// NOLINTEND(clang-analyzer-unix.Malloc)

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> uses{
      {"gathered", use::gathered}, {"scattered", use::scattered}, {"foretold", use::foretold},
      {"scanned", use::scanned},   {"ordered", use::ordered},     {"wide", use::wide},
      {"loaded", use::loaded},     {"named", use::named},         {"unnamed", use::unnamed}};
  for (int at = 1; at < argc; ++at) uses.at(argv[at])();
  std::puts("all is well");
}
