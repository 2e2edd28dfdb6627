// Loops that reach their data through an index or a pointer.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <random>

#include "base/error.h"
#include "bench/kit/data.h"
#include "bench/kit/random.h"
#include "bench/workloads/lookups.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

struct Record {
  std::uint64_t price = 0;
  std::uint64_t quantity = 0;
  std::array<char, 240> description{};
};

/// Compressed sparse rows.
struct Matrix {
  std::vector<std::uint32_t> row_starts{0};
  std::vector<std::uint32_t> columns;
  std::vector<double> values;
};

Matrix random_matrix(std::uint64_t entries, std::uint64_t columns) {
  Matrix matrix{.columns = random_indexes(entries, columns)};
  Random random(1);
  while (matrix.values.size() < entries) {
    const std::uint64_t end = std::min(entries, matrix.values.size() + 4 + random.below(25));
    while (matrix.values.size() < end) {
      matrix.values.push_back(static_cast<double>(1 + random.below(8)));
    }
    matrix.row_starts.push_back(static_cast<std::uint32_t>(end));
  }
  return matrix;
}

std::vector<double> multiply(const Matrix& matrix, const std::vector<double>& vector) {
  std::vector<double> product(matrix.row_starts.size() - 1);
  for (std::size_t row = 0; row < product.size(); ++row) {
    double sum = 0;
    for (std::uint32_t at = matrix.row_starts[row]; at < matrix.row_starts[row + 1]; ++at) {
      sum += matrix.values[at] * vector[matrix.columns[at]];
    }
    product[row] = sum;
  }
  return product;
}

/// A small whole number, so that sums are exact in any order.
double element(std::uint64_t index) { return static_cast<double>(mix(index) >> 48U); }

struct alignas(64) Link {
  const Link* next = nullptr;
  std::uint64_t value = 0;
};

/// One cycle through every number below `count`, a power of two.
std::uint64_t successor(std::uint64_t index, std::uint64_t count) {
  return (index * 6364136223846793005U + 1442695040888963407U) & (count - 1);
}

}  // namespace

void indexed_read(const Options& options) {
  const Array array(options.size);
  const auto words = array.words();
  time_loops(options, [&](std::uint64_t accesses) {
    const auto indexes = random_indexes(accesses, words.size());
    std::uint64_t expected = 0;
    for (const std::uint64_t index : indexes) {
      std::uint64_t word = 0;
      generate({&word, 1}, index);
      expected += word;
    }
    const auto run = [words, indexes] {
      std::uint64_t sum = 0;
      for (const std::uint32_t index : indexes) sum += words[index];
      return sum;
    };
    return Loop{run, expected};
  });
}

void indexed_update(const Options& options) {
  const Array array(options.size);
  const auto words = array.words();
  std::vector<std::uint32_t> updates(array.pages());
  time_loops(options, [&](std::uint64_t accesses) {
    const auto indexes = random_indexes(accesses, words.size());
    for (const std::uint32_t index : indexes) ++updates[index / kPageWords];
    const auto run = [words, indexes] {
      // It adds as much to the page's sum as a rewrite does, which Data knows how to check.
      for (const std::uint32_t index : indexes) words[index] += kPageWords;
      return indexes.size();
    };
    return Loop{run, accesses};
  });
  for (std::uint64_t page = 0; page < array.pages(); ++page) {
    array.read(page * kPageWords, kPageWords, updates[page]);
  }
}

void records(const Options& options) {
  std::vector<Record> table;
  std::vector<const Record*> pointers;
  const std::uint64_t count = options.size.count / sizeof(Record);
  table.reserve(count);
  pointers.reserve(count);
  for (std::uint64_t id = 0; id < count; ++id) table.push_back({mix(id), id});
  for (const Record& record : table) pointers.push_back(&record);
  std::shuffle(pointers.begin(), pointers.end(), std::mt19937_64(count));
  std::span<const Record* const> unused = pointers;
  time_loops(options, [&](std::uint64_t accesses) {
    if (accesses > unused.size()) throw Error("there are {} records; give fewer --steps", count);
    const auto chosen = unused.first(accesses);
    unused = unused.subspan(accesses);
    std::uint64_t expected = 0;
    for (const Record* record : chosen) {
      const auto id = static_cast<std::uint64_t>(record - table.data());
      expected += mix(id) * id;
    }
    const auto run = [chosen] {
      std::uint64_t sum = 0;
      for (const Record* record : chosen) sum += record->price * record->quantity;
      return sum;
    };
    return Loop{run, expected};
  });
}

void sparse(const Options& options) {
  std::vector<double> vector;
  const std::uint64_t count = options.size.count / sizeof(double);
  vector.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) vector.push_back(element(index));
  time_loops(options, [&](std::uint64_t accesses) {
    const Matrix matrix = random_matrix(accesses, count);
    double expected = 0;
    for (std::uint64_t at = 0; at < accesses; ++at) {
      expected += matrix.values[at] * element(matrix.columns[at]);
    }
    const auto run = [&vector, matrix] {
      const std::vector<double> product = multiply(matrix, vector);
      return static_cast<std::uint64_t>(std::accumulate(product.begin(), product.end(), 0.0));
    };
    return Loop{run, static_cast<std::uint64_t>(expected)};
  });
}

void chase(const Options& options) {
  const std::uint64_t count = std::bit_floor(options.size.count / sizeof(Link));
  std::vector<Link> links;
  links.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    links.push_back({links.data() + successor(index, count), mix(index)});
  }
  std::uint64_t position = 0;
  time_loops(options, [&](std::uint64_t accesses) {
    const auto run = [first = &links[position], accesses] {
      std::uint64_t sum = 0;
      const Link* link = first;
      for (std::uint64_t step = 0; step < accesses; ++step, link = link->next) sum += link->value;
      return sum;
    };
    std::uint64_t expected = 0;
    for (std::uint64_t step = 0; step < accesses; ++step, position = successor(position, count)) {
      expected += mix(position);
    }
    return Loop{run, expected};
  });
}

}  // namespace far::bench
